"""What a model is for: classes or a continuous target, with metrics and calibration."""
