"""Inference for programs on a table of objects by features."""
