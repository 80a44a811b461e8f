"""A covariate in the prior: objects with similar values of it tend to share a category.

By default it is an object's place in the table, as when the rows are in order of age.

ppl-crosscat fit bugs_3_2 --model models/covariate.py --set "covariate=[0,0,0,1,1,1,2,2]"
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def covariate(table, covariate=None, categories=4, delta=0.25):
    n_objects, n_features = table.shape
    x = jnp.linspace(-1, 1, n_objects) if covariate is None else jnp.asarray(covariate)
    slope = numpyro.sample("slope", dist.Normal(0, 2).expand([categories]))
    category = numpyro.sample("category", dist.Categorical(logits=x[:, None] * slope))
    rate = numpyro.sample("rate", dist.Beta(delta, delta).expand([categories, n_features]))
    numpyro.sample("cells", dist.Bernoulli(rate[category]), obs=table.values)
