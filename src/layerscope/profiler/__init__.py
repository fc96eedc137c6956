"""The in-process profiler and its instruments."""
