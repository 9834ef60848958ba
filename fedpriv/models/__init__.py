"""Tasks, models and the local update."""
