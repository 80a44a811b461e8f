"""Categories within categories. A feature varies between the broad ones, or the narrow ones.

ppl-crosscat fit bugs_3_2 --model models/nested.py
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import ppl_crosscat as cc


def nested(table, alpha=0.5, delta=0.25, sticks=8):
    (n_objects, n_features), prior = table.shape, cc.DirichletProcess(alpha)
    broad = cc.partition("broad", table.objects, prior, sticks=sticks)
    narrow = cc.partition("narrow", table.objects, prior, within=broad, sticks=sticks)
    kind = broad.assignments
    subkind = narrow.assignments[kind, jnp.arange(n_objects)]
    with numpyro.plate("features", n_features):
        specific = numpyro.sample("specific", dist.Bernoulli(0.5))
    beta = dist.Beta(delta, delta)
    broad_rate = numpyro.sample("broad_rate", beta.expand([sticks, n_features]))
    narrow_rate = numpyro.sample("narrow_rate", beta.expand([sticks, sticks, n_features]))
    rate = jnp.where(specific, narrow_rate[kind, subkind], broad_rate[kind])
    numpyro.sample("cells", dist.Bernoulli(rate), obs=table.values)
