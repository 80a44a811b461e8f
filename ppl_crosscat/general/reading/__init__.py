"""What is found out about a program by running it."""
