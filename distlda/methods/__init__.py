"""Features to tag scores."""
