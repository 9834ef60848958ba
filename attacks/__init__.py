"""Attacks on saved runs, and their scoring."""


class CannotAttack(Exception):
    """The observer or the model lacks what the attack needs. The message says what."""
