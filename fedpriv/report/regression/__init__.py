"""A regression in words, as a table and as a forest plot."""
