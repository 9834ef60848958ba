"""What a model has learnt, from its weights and its noisy counts alone. It reads no record."""
