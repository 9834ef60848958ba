"""Sweeps, and the choice among their runs."""
