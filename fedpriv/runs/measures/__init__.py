"""Run each attack or measurement on a saved run. Only these hold the ground truth."""
