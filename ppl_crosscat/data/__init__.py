"""Tables in, built-in stimuli and saved files."""
