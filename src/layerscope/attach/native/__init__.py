"""Records native programs. A preloaded C shim copies records out, and the rest of this package reads them."""
