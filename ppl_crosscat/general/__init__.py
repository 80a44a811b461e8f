"""Inference for any program that the samplers in `tables` cannot run."""
