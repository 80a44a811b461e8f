"""The usual sampler: Gibbs and Metropolis-Hastings moves, with parameters summed out."""
