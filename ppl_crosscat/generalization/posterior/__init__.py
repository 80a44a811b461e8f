"""The likelihood of people's trials, and the posterior of their traits."""
