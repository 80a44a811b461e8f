"""Cell families: how one feature's values arise within one category."""
