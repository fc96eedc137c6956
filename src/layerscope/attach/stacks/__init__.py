"""Samples the Python stacks of all threads. Sampling imports no NumPy; only `source` does."""
