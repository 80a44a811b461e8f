"""Chains, rounds, checkpoints, executors and verdicts, for any `Sampler`."""
