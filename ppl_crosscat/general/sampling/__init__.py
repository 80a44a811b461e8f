"""The moves, and the sampler that makes them."""
