"""A run's folder and its files. docs/formats.md describes them."""
