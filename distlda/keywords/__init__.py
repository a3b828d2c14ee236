"""XMP, IPTC and text sidecars: reading, writing, undoing."""
