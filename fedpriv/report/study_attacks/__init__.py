"""The internal report of the attacks on a study."""
