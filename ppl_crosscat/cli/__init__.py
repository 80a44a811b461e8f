"""The `ppl-crosscat` command."""
