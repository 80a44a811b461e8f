"""Testing the engine on a user's own program."""
