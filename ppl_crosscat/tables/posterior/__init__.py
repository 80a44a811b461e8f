"""What every sampler of a table shares: solutions, their scores and their predictions."""
