"""Run a malicious server's attacks, on replays and throw-away copies of a simulated run."""
