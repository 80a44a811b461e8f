"""The result of a fit: summaries, diagnostics and saving."""
