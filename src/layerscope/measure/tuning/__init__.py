"""`layerscope tune`: a search for the best way to run a model on this machine."""
