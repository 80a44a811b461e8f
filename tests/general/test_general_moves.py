"""Each move of the general sampler keeps the posterior, and a broken version of it does not."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
from general_programs import TABLE, log_mixture, mixture
from scipy.special import softmax

import ppl_crosscat as cc
from ppl_crosscat.general import annealing
from ppl_crosscat.general.checking import check_annealing, check_invariance
from ppl_crosscat.general.reading.read import read_general
from ppl_crosscat.general.sampling import assignments, refitting, scan, sweeps
from ppl_crosscat.general.sampling.sampler import GeneralSampler

STATES = list(itertools.product(range(3), repeat=4))
CHANCES = softmax([log_mixture(z) for z in STATES])


@pytest.fixture(scope="module")
def model():
    return read_general(mixture, TABLE, {}, "a test")


def after_a_sweep(model, count=12_000):
    """The chi-squared p-value of exact draws after a move, and the share that changed."""
    sampler, ends = GeneralSampler(model, (cc.gibbs_assignments,)), []
    state, starts = sampler.start(0, 0), np.random.default_rng(0).choice(STATES, count, p=CHANCES)
    for start in starts:
        state.values = {"z": start}
        ends.append(tuple(sampler.sweep(state, [2]).values["z"][0].tolist()))
    moved = (starts != ends).any(1).mean()
    return oracle.goodness_of_fit(ends, dict(zip(STATES, CHANCES, strict=True))), moved


@pytest.mark.slow
def test_gibbs_updates_splits_merges_and_exchanges_keep_the_posterior(model):
    p_value, moved = after_a_sweep(model)
    assert p_value > 1e-3 and moved > 0.8


def always_lower(stream, label, n_labels):
    return jnp.maximum(label - 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("_log_split", lambda log_allocation, n_unused: log_allocation),
        ("nearby_label", always_lower),
        ("pick", lambda scores, uniform, pick=scan.pick: pick(0.8 * scores, uniform)),
    ],
)
def test_a_broken_scan_does_not(model, monkeypatch, name, mistake):
    monkeypatch.setattr(scan, name, mistake)
    assert after_a_sweep(model)[0] < 1e-5


@pytest.mark.slow
def test_a_misread_program_is_corrected_for(model, monkeypatch):
    blocks = model.discrete_blocks["z"]
    cells = blocks.owners["cells"]._replace(fixed=np.roll(blocks.owners["cells"].fixed, 1))
    misread = replace(
        model, discrete_blocks={"z": blocks._replace(owners={**blocks.owners, "cells": cells})}
    )
    p_value, moved = after_a_sweep(misread)
    assert p_value > 1e-3 and moved > 0.3
    monkeypatch.setattr(assignments, "corrected", lambda stream, target, old, new, *_: (new, 0))
    assert after_a_sweep(misread)[0] < 1e-5


def tuned(table):
    """Each feature picks one of three fixed sorts, and has means of its own."""
    n_features, sorts = table.shape[1], jnp.array([[0, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 1]])
    which = numpyro.sample(
        "which", dist.Categorical(np.array([0.6, 0.3, 0.1])).expand([n_features])
    )
    mean = numpyro.sample("mean", dist.Normal(0, 2).expand([2, n_features]))
    own = jnp.take_along_axis(mean, sorts[which].T, 0)
    numpyro.sample("cells", dist.StudentT(5, own, 1.5), obs=table.values)


def labelled(table):
    z = numpyro.sample(
        "z", dist.Categorical(np.array([0.6, 0.3, 0.1])).expand([len(table.objects)])
    )
    mean = numpyro.sample("mean", dist.Normal(0, 2).expand([3]))
    numpyro.sample("cells", dist.Normal(mean[z][:, None], 1), obs=table.values)


def counted(table):
    """Sites whose values cannot be listed, or that share their terms."""
    count = numpyro.sample("count", dist.Poisson(3.0))
    has = numpyro.sample("has", dist.Bernoulli(0.4).expand([len(table.objects), 2]))
    numpyro.sample("cells", dist.Normal(count + has.sum(1, keepdims=True), 2), obs=table.values)


def favouring_the_start(key, log_density, *rest, nuts=sweeps.nuts_from_origin):
    return nuts(key, lambda x: 1.5 * log_density(x), *rest)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "move", "module", "name", "mistake"),
    [
        (tuned, cc.reassign_with_parameters, jax.scipy.stats.norm, "logpdf", lambda x, *_: 0 * x),
        (labelled, cc.exchange_labels, assignments, "nearby_label", always_lower),
        (labelled, cc.exchange_labels, sweeps, "nuts_from_origin", favouring_the_start),
        (counted, cc.gibbs_assignments, assignments, "_window_start", lambda stream, now: now),
        (counted, cc.swap_assignments, assignments, "select", lambda _, new, old: new),
        (labelled, cc.change_and_refit, refitting, "_log_volume", lambda x: -jnp.log(x).sum()),
    ],
    ids=["reassign", "exchange", "nuts", "window", "swap", "refit"],
)
def test_gewekes_test_passes_a_move_and_fails_its_broken_version(
    monkeypatch, program, move, module, name, mistake
):
    model = read_general(program, TABLE, {}, "a test")
    sampler = GeneralSampler(model, (move,))
    state = sampler.start(0, 0)
    proposed, accepted = sampler.sweep(state, [200]).tally.sum(0)
    assert accepted > 0.05 * proposed > 0
    assert (found := check_invariance("It", sampler, 0)).passed, found.detail
    monkeypatch.setattr(module, name, mistake)
    assert not check_invariance("It", GeneralSampler(model, (move,)), 0).passed


@pytest.mark.slow
def test_runs_from_both_ends_agree_unless_annealing_is_broken(model, monkeypatch):
    sampler = GeneralSampler(model, cc.GENERAL_MOVES)
    assert (found := check_annealing(sampler, 0)).passed and "agree" in found.detail
    # The runs from the prior stop short.
    anneal = annealing.anneal
    short = lambda *x, back, **more: anneal(*x, back=back, **more)[: None if back else -1]  # noqa: E731
    monkeypatch.setattr("ppl_crosscat.general.checking.anneal", short)
    assert not check_annealing(sampler, 0).passed


def shuffle(key, target, values, greedy=False):
    new = {**values, "z": jax.random.permutation(key, values["z"])}
    level = 0 if greedy else jnp.log(jax.random.uniform(jax.random.fold_in(key, 1)))
    accept = level < target.log_joint(new) - target.log_joint(values)
    return {**values, "z": jnp.where(accept, new["z"], values["z"])}, cc.MoveInfo(1, accept)


def climb(key, target, values):
    return shuffle(key, target, values, greedy=True)


@pytest.mark.slow
def test_a_users_move_is_checked_by_itself():
    found = cc.check(mixture, table=TABLE, moves=[*cc.GENERAL_MOVES, shuffle, climb]).findings
    assert [(x.subject, x.passed) for x in found[:2]] == [
        ("The move shuffle", True),
        ("The move climb", False),
    ]
    with pytest.raises(cc.InputError, match="gibbs_objects is not one of its moves"):
        cc.fit(TABLE, mixture, moves=cc.DEFAULT_MOVES)
