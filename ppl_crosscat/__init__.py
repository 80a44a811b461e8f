"""Bayesian models of categorization, written as NumPyro programs."""

import lazy_loader

# The export list is __init__.pyi. Loading on first use keeps JAX out of `--help`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
