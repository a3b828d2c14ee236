"""Dask: connecting, map and tree-reduce, the EM loop, progress."""
