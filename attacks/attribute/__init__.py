"""Infer one column of a record from the model and its other columns."""
