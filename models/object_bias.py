"""CrossCat with a bias for each object: some simply have more features, in every category.

ppl-crosscat fit bugs_3_2 --model models/object_bias.py
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import ppl_crosscat as cc


def object_bias(table, alpha=0.5, spread=1.0, sticks=10):
    (n_objects, n_features), prior = table.shape, cc.DirichletProcess(alpha)
    systems = cc.partition("system", table.features, prior, sticks=sticks)
    categories = cc.partition("category", table.objects, prior, within=systems, sticks=sticks)
    with numpyro.plate("objects", n_objects):
        bias = numpyro.sample("bias", dist.Normal(0, spread))
    logit = numpyro.sample("logit", dist.Normal(0, 2).expand([sticks, n_features]))
    own = jnp.take_along_axis(logit, categories.assignments[systems.assignments].T, 0)
    numpyro.sample("cells", dist.Bernoulli(logits=own + bias[:, None]), obs=table.values)
