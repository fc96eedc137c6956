"""The result of a search for the best way to run a model."""
