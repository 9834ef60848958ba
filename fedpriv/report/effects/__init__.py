"""What drives a model, in words, tables and figures of the model and its noisy counts alone."""
