"""The coordinator: its SuperLink, and the runs that it submits."""
