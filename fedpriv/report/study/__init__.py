"""A study on the terminal, and its release."""
