"""Questions to a fit, answered by averaging over its draws."""
