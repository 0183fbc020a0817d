"""Atlases: estimated from a reference, or imported from published tables."""
