"""Enumerating every solution of a small table."""
