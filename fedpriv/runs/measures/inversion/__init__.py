"""`inversion` on a saved run."""
