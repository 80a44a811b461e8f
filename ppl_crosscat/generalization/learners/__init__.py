"""Learners who generalize from examples on one dimension: primitives, and reading a program."""
