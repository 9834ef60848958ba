"""What a release may say of a run: only what is public, or covered by its ε."""
