"""Sampling, folds, search, calibration and resuming, for every method."""
