"""The public functions and classes: thin wrappers around the lower packages."""
