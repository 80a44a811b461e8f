"""Estimating a table's marginal likelihood by pinning."""
