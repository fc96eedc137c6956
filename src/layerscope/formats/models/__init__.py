"""Model files, translated into the shared graph. Several engines run the same format."""
