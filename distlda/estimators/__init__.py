"""The methods and the codebook as scikit-learn estimators."""
