"""Moves of the sampler, one module per algorithm."""
