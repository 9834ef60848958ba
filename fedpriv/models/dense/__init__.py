"""The dense network and its trainers."""
