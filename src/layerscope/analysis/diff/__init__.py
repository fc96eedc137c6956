"""Compares two sides: aligns their layers, and tests whether their difference exceeds the noise."""
