"""The steps that users call."""
