"""Weights under which chains that disagree predict best (Yao, Vehtari and Gelman, 2022)."""

from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from ppl_crosscat.tables.questions.left_out import given_the_rest
from ppl_crosscat.tables.questions.predictive import Predictive, check_fit, in_parts
from ppl_crosscat.tables.result import TableFit

CONCENTRATION = 1.0001  # of the Dirichlet prior, as in the authors' code
_DRAWS = 10  # of each chain
_CELLS = 100_000  # past about this many, only some of the objects are scored

_known: WeakKeyDictionary[TableFit, np.ndarray] = WeakKeyDictionary()


def chain_weights(fit: TableFit) -> pd.Series:
    """Each chain's weight in predictions: equal if the chains agree, and otherwise by stacking.

    Stacking chooses the mixture of chains that best predicts each cell from the others. The
    weights are not the probabilities of the modes.
    """
    check_fit(fit, warn=False)
    index = pd.RangeIndex(fit.settings.chains, name="chain")
    if fit.diagnostics.modes_agree:
        return pd.Series(1 / len(index), index, name="weight")
    if fit not in _known:
        _known[fit] = stacking_weights(_left_out_scores(fit))
    return pd.Series(_known[fit], index, name="weight", copy=True)


def batch_factors(predictive: Predictive) -> Float[np.ndarray, " batches"]:
    """How many times a draw of each batch counts in a prediction."""
    if predictive.fit.diagnostics.modes_agree:
        return np.ones(predictive.n_batches)
    weights = chain_weights(predictive.fit).to_numpy()
    return (len(weights) * weights).repeat(2)


def stacking_weights(scores: Float[np.ndarray, "chains cells"]) -> Float[np.ndarray, " chains"]:
    """Maximise sum_i log sum_c w_c exp(scores[c, i]) + log Dirichlet(w)."""
    scores = scores[:, np.isfinite(scores.max(0))]  # a cell that no chain can score favours none
    densities, extra = softmax(scores, axis=0), CONCENTRATION - 1

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        mixture = weights @ densities
        value = np.log(mixture).sum() + extra * log_softmax(logits).sum()
        counts = weights * (densities @ (1 / mixture)) + extra
        return -value, weights * counts.sum() - counts

    # The bounds keep every weight above 0, and clear of where the gradient vanishes.
    start, bounds = np.zeros(len(scores)), [(-12, 12)] * len(scores)
    return softmax(minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-14}).x)


def _left_out_scores(fit: TableFit) -> Float[np.ndarray, "chains cells"]:
    """log p(cell | the other cells) within each chain: the harmonic mean over its draws."""
    table, n_chains = fit.table, fit.settings.chains
    predictive = Predictive(fit, _DRAWS * n_chains, warn=False)
    parts = list(in_parts(len(table.objects), predictive.n_slots * len(table.features)))
    parts = parts[:: -(-table.values.size // _CELLS)]
    by_chain: list[list[np.ndarray]] = [[] for _ in range(n_chains)]
    for batch, forecast in predictive.forecasts():
        scores = [given_the_rest(forecast, rows)[table.observed[rows]] for rows in parts]
        by_chain[batch // 2].append(np.concatenate(scores))
    return np.array([np.log(len(own)) - logsumexp(np.negative(own), axis=0) for own in by_chain])
