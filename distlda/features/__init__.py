"""From a SOURCE to a snapshot of it, with the features of its images in the cache."""
