"""Cells read as numbers, dates and codes."""
