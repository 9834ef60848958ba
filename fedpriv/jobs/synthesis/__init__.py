"""Synthetic rows: measure many small tables, fit a generator to them, and draw from it."""
