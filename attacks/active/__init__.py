"""Attacks by a server that chooses the weights it sends, on replays of a simulated run."""
