"""Cells in the forms that the fused kernels read."""
