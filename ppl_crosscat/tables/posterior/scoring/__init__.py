"""Turning any cell family into one that the moves can score quickly."""
