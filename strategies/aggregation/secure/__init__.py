"""aggregation=secure: Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving
Machine Learning", for a server that is honest but curious."""
