"""The built-in hypotheses, one program a file."""
