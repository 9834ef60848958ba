"""`additive` and `wide_deep`: models on public bins, in a basis made from noisy counts."""
