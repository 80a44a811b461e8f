"""The posterior under `Attention`, where one system has a single category."""
