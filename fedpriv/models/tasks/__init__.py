"""What a model is for: classes or amounts, their metrics, calibration and the decision."""
