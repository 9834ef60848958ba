"""The folder that each party gets: its settings, keys and start files."""
