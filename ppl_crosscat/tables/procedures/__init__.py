"""The single system model on many subsets of the features at once, for procedures."""
