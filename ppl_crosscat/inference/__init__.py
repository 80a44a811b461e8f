"""Moves, chains and enumeration. Nothing here knows a model by name."""
