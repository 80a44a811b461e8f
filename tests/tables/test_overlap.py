"""Features shared between systems, against importance sampling from the definition."""

from dataclasses import asdict
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from estimates import evidence_from
from folders import ROOT
from numpyro.infer import Predictive
from scipy import stats

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import find_program
from ppl_crosscat.tables.checking.geweke import check_invariance
from ppl_crosscat.tables.overlap import moves
from ppl_crosscat.tables.posterior.pointwise import cell_log_probabilities
from ppl_crosscat.tables.summaries import same_system_traces
from ppl_crosscat.workflow.samplers import posterior_of

pytestmark = pytest.mark.slow
SHARED = find_program(ROOT / "models/shared_features.py")
TABLE = cc.read_table([[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, None, 0]])
ARGUMENTS = {"systems_per_feature": 1.3, "alpha": 1.0, "delta": 0.4}


@cache
def from_the_definition(n=500_000, sticks=22):
    """Stick-breaking in NumPy: each cell's chance of a 1, and two facts about the systems."""
    rng = np.random.default_rng(0)
    members = rng.random((n, sticks, 3)) < rng.beta(1.3, 1, (n, sticks, 1)).cumprod(1)
    draw, system, feature = np.nonzero(members)
    partitions = np.array(oracle.partitions(4))
    prior = np.exp([oracle.log_crp(sort, 1.0) for sort in partitions])
    sorts = partitions[rng.choice(len(prior), (n, sticks), p=prior)[draw, system]]
    alone = ~members.any(1)
    rates = np.where(alone, rng.beta(0.4, 0.4, (n, 3)), 1)[..., None].repeat(4, -1)
    gates = np.take_along_axis(rng.beta(0.4, 0.4, sorts.shape), sorts, 1)
    np.multiply.at(rates, (draw, feature), gates)
    together = (members[..., 0] & members[..., 2]).any(1) | (alone[:, 0] & alone[:, 2])
    return rates.swapaxes(1, 2), np.column_stack([together, members.sum((1, 2))])


def test_the_program_and_simulate_draw_the_tables_of_the_definition():
    def program(table):
        systems = cc.overlap("system", table.features, cc.IndianBuffet(1.3), sticks=14)
        categories = cc.partition("category", table.objects, cc.DirichletProcess(1.0), systems, 8)
        cc.observe("cells", table, cc.NoisyAnd(0.4), systems, categories)

    rates = from_the_definition()[0][:, :2, :2].reshape(-1, 4)
    expected = {x: np.where(x, rates, 1 - rates).prod(1).mean() for x in np.ndindex(2, 2, 2, 2)}
    written = Predictive(program, num_samples=3000)(jax.random.key(0), TABLE.blank())["cells"]
    for cells in (np.asarray(written), cc.simulate(TABLE, program, tables=3000).cells):
        corners = map(tuple, cells[:, :2, :2].reshape(-1, 4).astype(int).tolist())
        assert oracle.goodness_of_fit(corners, expected) > 1e-4


def test_posterior_evidence_and_predictions_match_importance_sampling(tmp_path):
    rates, facts = from_the_definition()
    cells = np.where(TABLE.observed, np.where(TABLE.values == 1, rates, 1 - rates), 1)
    weights = cells.prod((1, 2))
    fit = cc.fit(TABLE, SHARED, ARGUMENTS, warmup=1000, draws=2000, thin=4)
    draws = fit.run.draws
    assert fit.diagnostics.converged and "gates" in fit.settings.path[0]

    shares = weights / weights.sum()
    expected = shares @ facts
    found = np.stack(
        [
            same_system_traces(draws, np.array([[0, 2]]))[..., 0],
            np.bitwise_count(draws.memberships).sum(-1),
        ],
        axis=-1,
    )
    own_error = stats.sem(found.reshape(40, -1, 2).mean(1))
    error = np.hypot(own_error, np.sqrt(shares**2 @ (facts - expected) ** 2))
    assert (np.abs(found.mean((0, 1)) - expected) < 4 * error).all() and error[0] < 0.02
    assert fit.same_system().iloc[0, 2] == pytest.approx(found[..., 0].mean())

    result = evidence_from(fit, 0.05)
    error = np.hypot(result.error, stats.sem(weights) / weights.mean())
    assert result.reliable and abs(result.log_evidence - np.log(weights.mean())) < 3.5 * error < 0.3

    # The mean of 1 / p(cell | the others) is the ratio of the evidences without and with it.
    scores = cell_log_probabilities(fit.posterior_of_model(), draws, TABLE, TABLE.observed)[..., 4]
    cells[:, 1, 1] = 1
    ratio = cells.prod((1, 2)).mean() / weights.mean()
    assert np.exp(-scores).mean() == pytest.approx(
        ratio, rel=4 * stats.sem(weights) / weights.mean()
    )

    fit.save(tmp_path / "fit.nc")
    back = cc.load(tmp_path / "fit.nc")
    assert back.best == fit.best and cc.describe(back) == cc.describe(fit)
    np.testing.assert_equal(asdict(back.with_code(SHARED).extend(5).run), asdict(fit.extend(5).run))
    assert set(np.unique(cc.simulate(fit, tables=20).cells)) == {0, 1}


def test_a_broken_move_is_caught(monkeypatch):
    model = read_program(SHARED, TABLE, ARGUMENTS)
    monkeypatch.setattr(moves, "_log_birth_odds", lambda alpha, n_lone: jnp.log(alpha))
    finding = check_invariance(
        "births", posterior_of(model), (lambda *a: moves.birth_death_systems(*a),), 0
    )
    assert not finding.passed and "drifts" in finding.detail


def test_chains_cross_between_two_systems_and_their_product():
    """Here the two modes weigh about the same, and moves of one item at a time never cross."""
    rng, index = np.random.default_rng(0), np.arange(40)
    kind, habitat = (sort[:, None] == rng.integers(0, 2, 16) for sort in (index % 2, index // 20))
    cells = np.hstack([kind[:, :8], habitat[:, :8], kind[:, 8:12], habitat[:, 8:12]])
    draws = cc.fit(cells ^ (rng.random((40, 24)) < 0.05), SHARED, draws=1000, chains=2).run.draws
    two = (draws.system_sizes >= 8).sum(-1) > 1
    assert np.diff(two).any()
