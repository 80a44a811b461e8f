"""The posterior of a general program, in the form that its moves score."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_crosscat.general.model import GeneralModel
from ppl_crosscat.general.tracing import Data, Values
from ppl_crosscat.language.own_sites import RULED_OUT


@dataclass(frozen=True)
class GeneralTarget:
    """The prior times a `power` of the likelihood, with the conjugate sites integrated out.

    Its `values` are a dict of the other latent sites. Continuous ones are on an unconstrained
    scale: a log for a positive number, and a logit for a share.
    """

    model: GeneralModel
    data: Data
    power: Any = 1.0

    def log_parts(self, values: Values) -> tuple[Array, Array]:
        """The log prior, and the log likelihood with the factors."""
        model, totals = self.model, [jnp.zeros(()), jnp.zeros(())]
        terms = model.terms(values, self.data)
        counts = model.conjugates.counts(terms)
        for name, (constant, _) in terms.items():
            total = floored(constant).sum()
            if name in model.conjugates.parameters:
                total += floored(model.conjugates.log_integral(name, counts))
            totals[model.is_tempered(name)] += total
        return totals[0], totals[1]

    def log_joint(self, values: Values) -> Array:
        """log p(values, data)."""
        log_prior, log_likelihood = self.log_parts(values)
        return log_prior + self.power * log_likelihood

    def log_ratio(self, new: Values, old: Values) -> Array:
        """The difference of two log joints, with the program compiled only once."""
        both = lax.map(self.log_joint, jax.tree.map(lambda *x: jnp.stack(x), new, old))
        return both[0] - both[1]


def floored(log_density: Array) -> Array:
    """So that a chain can leave a state that is ruled out. NaN rules one out, as in NumPyro."""
    return jnp.where((log_density > RULED_OUT) & (log_density < jnp.inf), log_density, RULED_OUT)
