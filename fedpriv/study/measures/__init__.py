"""Runs the attacks on a study, and scores them against its rows, which no attack holds."""
