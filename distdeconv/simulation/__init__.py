"""Seeded simulators, each with its truth."""
