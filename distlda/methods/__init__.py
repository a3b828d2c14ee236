"""Each method's mathematics, on arrays in memory. `distlda.training` runs it on a cluster."""
