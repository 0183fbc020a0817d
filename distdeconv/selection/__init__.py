"""Marker selection: candidates, scores and the top-k reduction."""
