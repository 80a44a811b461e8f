"""The sampler for features that are shared between systems: `overlap` with `NoisyAnd`."""
