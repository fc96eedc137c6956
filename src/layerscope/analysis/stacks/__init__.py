"""What the stack samples say: time by function, the split of the whole, and the call tree."""
