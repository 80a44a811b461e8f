"""Cells as the kernels read them, padded or not, against plain formulas."""

from functools import partial

import formulas
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import oracle
import pandas as pd
import pytest
import variants
from jax.scipy.special import betaln
from numpy.testing import assert_allclose, assert_equal

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.loops import fusing
from ppl_crosscat.runner import compiling
from ppl_crosscat.tables.collapsed.compiled import run_block
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.cells.group import Room
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.seats import Usher
from ppl_crosscat.tables.posterior.state import Slots, in_slots

SLOTS = Slots(4, 8)
# Each with more features than one tile holds.
FAMILIES = {
    "binary": (cc.BetaBernoulli(0.3, 0.8), formulas.beta_binomial(1, 0.3, 0.8), 2, 19),
    "labels": (cc.DirichletCategorical(4, 0.6), formulas.categorical(4, 0.6), 4, 18),
    "ratings": (cc.Ordinal(3, 0.4), formulas.ordinal(range(3), 0.4), 3, 9),
    "numbers": (cc.Normal(1, 2, 0.5, 3), formulas.normal(1, 2, 0.5, 3), 6, 10),
    "counts": (cc.GammaPoisson(2, [1, 1, 1]), formulas.poisson(2, 1), 6, 3),
}


def target_and_state(program, values, systems, sorts, padded):
    room = Room.around(*values.shape) if padded else None
    names = [f"f{i}" for i in range(values.shape[1])]
    table = cc.read_table(pd.DataFrame(values, columns=names), types=dict.fromkeys(names, "number"))
    builder = Posterior(read_program(program, table, {})).builder()
    return jax.jit(partial(target_of, room=room))(builder), in_slots(systems, sorts, SLOTS, room)


@jax.jit
@fusing()
def conditionals(target, state, item):
    """log p(an object's cells | each category) in each system, as a Gibbs scan has them."""
    usher = Usher.of(target.layout, state.systems, SLOTS.systems)

    def note(visit, found):
        return visit.old, found.at[visit.system].set(visit.fits.log())

    return usher.visit(item, note, (usher.seated(state.categories, 8), jnp.zeros(SLOTS)))[1]


def assert_scored_as_by(marginals, target, state, values, systems, sorts):
    def log_cells(sorts):
        each = zip(marginals, values.T, sorts[systems], strict=True)
        return sum(formulas.log_column(*arguments) for arguments in each)

    prior = sum(oracle.log_crp(oracle.renumbered(x), 0.5) for x in (systems, *sorts))
    assert jax.jit(type(target).log_joint)(target, state) == pytest.approx(prior + log_cells(sorts))
    found, item = conditionals(target, state, len(values) - 1), len(values) - 1
    for system, sort in enumerate(sorts):
        moved = np.tile(sorts, (sort.max() + 2, 1, 1))
        moved[:, system, item] = np.arange(len(moved))
        expected = np.array([log_cells(x) for x in moved])
        own = found[system, : len(moved)]
        assert_allclose(own - own[0], expected - expected[0], atol=1e-7)


@pytest.mark.parametrize("padded", [False, True])
def test_families_side_by_side_are_scored_as_scipy_scores_them(x64, padded):
    rng = np.random.default_rng(0)
    kinds = rng.permutation([name for name, x in FAMILIES.items() for _ in range(x[3])])
    values = rng.integers([FAMILIES[x][2] for x in kinds], size=(70, len(kinds))).astype(float)
    values[rng.random(values.shape) < 0.1] = np.nan

    def program(table):
        systems = cc.partition("systems", table.features, cc.DirichletProcess(0.5))
        sorts = cc.partition("sorts", table.objects, cc.DirichletProcess(0.5), within=systems)
        for name, (family, *_) in FAMILIES.items():
            own = [x for x, kind in zip(table.features, kinds, strict=True) if kind == name]
            cc.observe(name, table, family, systems, sorts, own)

    solution = rng.integers(3, size=len(kinds)), rng.integers(3, size=(3, 70))
    where = target_and_state(program, values, *solution, padded)
    assert_scored_as_by([FAMILIES[x][1] for x in kinds], *where, values, *solution)


@pytest.mark.parametrize("delta", [0.25, 1e-50])
def test_long_products_do_not_underflow(x64, delta):
    """One category leads by thousands of nats after half of the features, and then loses."""
    last = np.repeat([1.0, 0.0], [1000, 1001])
    values = np.vstack([np.ones((3, 2001)), np.zeros((3, 2001)), last])
    solution = np.zeros(2001, int), np.array([[0, 0, 0, 1, 1, 1, 0]])
    program = variants.edit(cc.BetaBernoulli(delta), *[cc.DirichletProcess(0.5)] * 2)
    target, state = target_and_state(program, values, *solution, False)
    near, far = np.log((3 + delta) / (3 + 2 * delta)), np.log(delta / (3 + 2 * delta))
    expected = [1000 * near + 1001 * far, 1001 * near + 1000 * far, 2001 * np.log(0.5)]
    assert_allclose(conditionals(target, state, 6)[0, :3], expected, rtol=1e-12)


def test_replaced_cells_are_the_ones_that_are_scored(x64):
    program = variants.edit(cc.BetaBernoulli(0.25))
    target, state = target_and_state(program, np.eye(3), np.zeros(3), np.zeros((1, 3)), False)
    blank = target._replace(statistics=0 * target.statistics)
    assert blank.log_joint(state) == pytest.approx(target.log_prior(state))


def test_padding_changes_no_draw():
    unpadded = [lambda *given, move=move: move(*given) for move in cc.DEFAULT_MOVES[:2]]
    first, second = (
        cc.fit("animals", moves=moves, chains=2, warmup=0, draws=20).run.draws
        for moves in (cc.DEFAULT_MOVES[:2], unpadded)
    )
    assert_equal(first.categories, second.categories)
    assert_allclose(first.log_joint, second.log_joint)


@fusing()
def test_each_default_move_is_one_kernel(sampled, x64):
    sampler, run = sampled.last_run()
    chain = sampler.chain(run.states[0])
    where = chain.target, None, chain.library, Position(chain.state.solution)
    code = jax.make_jaxpr(partial(run_block, moves=cc.DEFAULT_MOVES))(0, 0, 0, 1, 1, *where)
    # Beside the moves: relabelling at the start and for each draw, and its log joint.
    assert str(code).count("name=kernel") == len(cc.DEFAULT_MOVES) + 3


def test_a_new_shape_or_a_single_system_compiles_only_its_target(sampled):
    values = np.random.default_rng(0).integers(2, size=(13, 29))
    for table, model in (("bugs_3_2", "crosscat"), (values, "crosscat"), (values, "single_system")):
        before = compiling._compile_built_in.cache_info().misses
        cc.fit(table, model, warmup=200, draws=5, chains=2)
        assert table is not values or compiling._compile_built_in.cache_info().misses == before + 1


class Lookalike(cc.CellFamily):
    """It has the names of the built-in scorers' fields, and cannot score a feature alone."""

    def __init__(self):
        self.pseudocounts = self.shares = self.weights = np.array([[0.2, 1, 3], [0.5, 0.5, 0.5]])

    def prior(self):
        return {"rate": dist.Beta(*self.pseudocounts)}

    def likelihood(self, rate):
        return dist.Bernoulli(rate)

    def statistics(self, values):
        return jnp.stack([values, 1 - values])

    def log_marginal(self, totals):
        ones, zeros = self.pseudocounts
        totals = jnp.asarray(totals).at[0].add(ones)
        return betaln(totals[0], totals[1] + zeros) - betaln(ones, zeros)


def test_a_users_family_is_scored_by_its_own_formula(x64):
    values, solution = np.eye(4, 3), (np.array([0, 1, 0]), np.array([[0, 0, 1, 1], [0, 1, 1, 0]]))
    program = variants.edit(Lookalike(), *[cc.DirichletProcess(0.5)] * 2)
    marginals = [formulas.beta_binomial(1, a, 0.5) for a in (0.2, 1, 3)]
    where = target_and_state(program, values, *solution, False)
    assert_scored_as_by(marginals, *where, values, *solution)
