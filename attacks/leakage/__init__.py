"""Measure Bayesian leakage: what a release tells of one record, to one who knows all others."""
