"""A conjugate family of your own: a category has a feature or lacks it, with a few exceptions.

ppl-crosscat check models/custom_cell.py
"""

import jax.numpy as jnp
import numpyro.distributions as dist

import ppl_crosscat as cc


class Prototype(cc.CellFamily):
    def __init__(self, noise):
        self.noise = noise
        self.require("noise", "between 0 and 1", lambda x: (x > 0) & (x < 1))

    def prior(self):
        return {"typical": dist.Bernoulli(0.5)}

    def likelihood(self, typical):
        return dist.Bernoulli(jnp.where(typical, 1 - self.noise, self.noise))

    def statistics(self, values):
        return jnp.stack([values, 1 - values])

    def log_marginal(self, totals):
        ones, zeros = totals
        usual, odd = jnp.log1p(-self.noise), jnp.log(self.noise)
        return jnp.logaddexp(ones * usual + zeros * odd, ones * odd + zeros * usual) - jnp.log(2)

    def posterior(self, totals):  # only for simulating from a fit, and for large tables
        odds = (totals[0] - totals[1]) * jnp.log((1 - self.noise) / self.noise)
        return {"typical": dist.Bernoulli(logits=odds)}


def custom_cell(table, alpha=0.5, noise=0.1):
    systems = cc.partition("system", table.features, cc.DirichletProcess(alpha))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(alpha), within=systems)
    cc.observe("cells", table, Prototype(noise), systems, categories)
