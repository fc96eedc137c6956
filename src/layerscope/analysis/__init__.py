"""Computes figures from a capture. Nothing here imports an engine or the runtime."""
