"""The primitives that hypotheses are written in, and the reading of a traced program."""
