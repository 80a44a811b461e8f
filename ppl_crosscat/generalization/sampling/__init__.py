"""Generalization gradients, and the posterior of people's traits."""
