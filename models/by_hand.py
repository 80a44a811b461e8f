"""CrossCat in plain NumPyro, with nothing from this package. The general sampler runs it.

ppl-crosscat fit bugs_3_2 --model models/by_hand.py
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def stick_lengths(shares):
    left = jnp.cumprod(1 - shares, -1)
    return jnp.concatenate([shares[..., :1], shares[..., 1:] * left[..., :-1], left[..., -1:]], -1)


def by_hand(table, alpha=0.5, delta=0.25, sticks=8):
    n_objects, n_features = table.shape
    shares = numpyro.sample("system_sticks", dist.Beta(1, alpha).expand([sticks - 1]))
    system = numpyro.sample("system", dist.Categorical(stick_lengths(shares)).expand([n_features]))
    shares = numpyro.sample("category_sticks", dist.Beta(1, alpha).expand([sticks, 1, sticks - 1]))
    choice = dist.Categorical(stick_lengths(shares)).expand([sticks, n_objects])
    category = numpyro.sample("category", choice)
    rate = numpyro.sample("rate", dist.Beta(delta, delta).expand([sticks, n_features]))
    own = jnp.take_along_axis(rate, category[system].T, 0)
    numpyro.sample("cells", dist.Bernoulli(own), obs=table.values)
