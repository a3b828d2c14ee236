"""What to read: listing, manifests, tags, decoding."""
