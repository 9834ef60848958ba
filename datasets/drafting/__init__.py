"""Drafting a schema from the rows themselves, which ε does not cover."""
