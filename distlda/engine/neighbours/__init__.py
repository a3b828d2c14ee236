"""Nearest neighbours, by blocks, with no N x N array."""
