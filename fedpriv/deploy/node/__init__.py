"""A region's node: its records, its checks and its connection."""
