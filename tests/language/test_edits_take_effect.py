"""Whatever a user's code reads takes effect on their next call, and nothing outlives its fit."""

import functools
import gc
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from pytest import approx

import ppl_crosscat as cc
from ppl_crosscat.language.built_in import is_built_in

CELLS = [[1, 1, 0], [1, 1, 1], [0, 0, 0], [0, 0, 1]]
READ = {}
BRIEF = {"chains": 1, "warmup": 0, "draws": 20, "moves": [cc.gibbs_features]}


class Lapsing(cc.CellFamily):
    lapse = 0.6

    def prior(self):
        return {"rate": dist.Beta(0.25, 0.25)}

    def likelihood(self, rate):
        return dist.Bernoulli(self.lapse / 2 + (1 - self.lapse) * rate)


class Process(cc.DirichletProcess):
    def sticks(self, index):
        return 1.0, READ["alpha"]

    def open(self, n_groups):
        return READ["alpha"]


def program(table, family=None, prior=None):
    prior = prior or cc.DirichletProcess(0.5)
    systems = cc.partition("system", table.features, prior)
    categories = cc.partition("category", table.objects, prior, systems)
    cc.observe("cells", table, family or cc.BetaBernoulli(0.25), systems, categories)


def test_a_family_that_reads_a_class_attribute(monkeypatch):
    first = cc.evidence(CELLS, program, {"family": Lapsing()})
    assert first.log_evidence == approx(-8.740, abs=1e-3)
    monkeypatch.setattr(Lapsing, "lapse", 0.05)
    second = cc.evidence(CELLS, program, {"family": Lapsing()})
    assert second.log_evidence == approx(-10.404, abs=1e-3)
    # The earlier fit's draws are from a model that no longer exists.
    for ask in (cc.surprises, cc.simulate, lambda fit: fit.to_arviz(log_likelihood=True)):
        with pytest.raises(cc.InputError, match="has been edited"):
            ask(first.fit)


def test_a_prior_that_reads_a_global(monkeypatch):
    for alpha in (0.5, 3.0):
        monkeypatch.setitem(READ, "alpha", alpha)
        found = cc.evidence(CELLS, program, {"prior": Process(1.0)}).log_evidence
        assert found == approx(cc.evidence(CELLS, "crosscat", {"alpha": alpha}).log_evidence)


@pytest.mark.slow
def test_the_cells_are_vetted_against_the_family_as_it_is_now(monkeypatch):
    class Judges(Lapsing):
        def likelihood(self, rate):
            return dist.Binomial(READ["judges"], rate)

    monkeypatch.setitem(READ, "judges", 3)
    cc.simulate([[3], [0]], program, {"family": Judges()}, tables=1)
    monkeypatch.setitem(READ, "judges", 2)
    with pytest.raises(cc.InputError, match="3 cannot come from Judges"):
        cc.simulate([[3], [0]], program, {"family": Judges()}, tables=1)


def test_a_move_that_reads_a_global(monkeypatch):
    @functools.wraps(cc.gibbs_objects)
    def counting(key, target, state):
        return state, cc.MoveInfo(proposed=READ["count"])

    for count in (1, 7):
        monkeypatch.setitem(READ, "count", count)
        fit = cc.fit(CELLS, **{**BRIEF, "thin": 1, "moves": [counting]})
        assert fit.run.proposed.sum() == 20 * count


def test_a_learner_that_reads_a_global(monkeypatch):
    def learner(examples):
        sampling = functools.partial(cc.MixedSampling, READ["theta"])
        cc.region("region", examples, dist.Beta(1, 2), sampling)

    for theta in (0.0, 1.0):
        monkeypatch.setitem(READ, "theta", theta)
        expected = cc.generalize([0.4, 0.5], 0.7, arguments={"theta": theta, "phi": 1})
        assert cc.generalize([0.4, 0.5], 0.7, learner).probability == approx(expected.probability)


def factored(table):
    systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
    numpyro.factor("linked", READ["strength"] * (systems.assignments[0] == systems.assignments[1]))
    cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)


@pytest.mark.slow
def test_an_edited_program_is_not_extended_and_its_table_is_freed(monkeypatch):
    monkeypatch.setitem(READ, "strength", 2.0)
    table = cc.read_table(CELLS)
    fit, alive = cc.fit(table, factored, **BRIEF), weakref.ref(table)
    monkeypatch.setitem(READ, "strength", -2.0)
    with pytest.raises(cc.InputError, match="has been edited"):
        fit.extend(1)
    del fit, table
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("options", [BRIEF, {"method": "exact"}], ids=["sampled", "exact"])
def test_a_built_in_fit_keeps_no_table_alive(options):
    table = cc.read_table(CELLS)
    alive = weakref.ref(table)
    cc.fit(table, **options)
    del table
    gc.collect()
    assert alive() is None


def test_only_our_own_code_counts_as_built_in():
    def structure(part):
        return jax.tree.structure({"part": [part, jnp.zeros(1)]})

    assert is_built_in((cc.gibbs_objects, structure(cc.BetaBernoulli(1)), np.int32(1)))
    wrapped = functools.wraps(cc.gibbs_objects)(lambda *given: cc.gibbs_objects(*given))
    known = cc.Known({"a": 1}, Process(1.0))
    assert not any(map(is_built_in, (wrapped, structure(Lapsing()), structure(known))))


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["constraint", "unit"])
def test_an_edit_that_changes_no_draws_score_is_noticed(tmp_path, edit):
    reads = {"constraint": -np.inf, "unit": 1.0}

    def program(table):
        systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
        categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
        together = systems.assignments[0] == systems.assignments[1]
        numpyro.factor("together", jnp.where(together, 0, reads["constraint"]))
        numpyro.deterministic("scaled", reads["unit"] * together)
        cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)

    fit = cc.fit(np.eye(3), program, chains=2, warmup=20, draws=20, moves=["gibbs_features"])
    fit.save(tmp_path / "fit.nc")
    assert cc.load(tmp_path / "fit.nc").with_code(program).code is not None
    reads[edit] = 0.0
    for attempt in (fit.extend, partial(cc.load(tmp_path / "fit.nc").with_code, program)):
        with pytest.raises(cc.InputError, match="has been edited"):
            attempt()
