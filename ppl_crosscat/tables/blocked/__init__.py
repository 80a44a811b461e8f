"""The sampler for large tables. Python makes its few decisions, and compiled code the passes."""
