"""Image to vector."""
