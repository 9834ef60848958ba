"""What a named experiment works out, beyond what every sweep does."""
