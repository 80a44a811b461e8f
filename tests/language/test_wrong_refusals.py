"""What is valid is not refused, and what is not gets a message that names the cause."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.tables.diagnostics import check_draws
from ppl_crosscat.tables.posterior.draws import Draws

WEIGHTS = jnp.array([0.1, 0.7, 1.3, 2.9, 0.37, 5.11], jnp.float32)


def with_factor(factor):
    def program(table):
        systems = cc.partition("system", table.features, cc.DirichletProcess(0.5))
        categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
        numpyro.factor("own", factor(systems.assignments))
        cc.observe("cells", table, cc.BetaBernoulli(0.25), systems, categories)

    return read_program(program, cc.read_table("bugs_3_2"), {})


def lumped(log_joint):
    labels = np.zeros((1, 1, 6), int), np.zeros((1, 1, 1, 8), int)
    return Draws(*labels, np.full((1, 1), log_joint), free=np.zeros((1, 1, 0)))


def test_a_factor_in_single_precision_is_not_taken_to_read_the_labels():
    def balance(system):
        return -(jnp.zeros(20, jnp.float32).at[system].add(WEIGHTS) ** 2).sum()

    assert with_factor(balance).weighed
    with pytest.raises(cc.ProgramError, match="changes when the groups are renumbered"):
        with_factor(lambda system: balance(system) + 0.01 * (system[0] == 0))


def test_a_low_score_is_ruled_out_only_if_a_site_rules_it_out():
    model = with_factor(lambda system: 1.0 * (system[0] == system[1]))
    check_draws(model, lumped(-7e8))
    check_draws(replace(model, own=None), lumped(-7e8))
    apart = with_factor(lambda system: jnp.where(system[0] == system[1], -jnp.inf, 0))
    with pytest.raises(cc.InputError, match="no solution that the program allows"):
        check_draws(apart, lumped(-1e9))


@pytest.mark.parametrize("read", [tuple, len, np.asarray, lambda x: x[0], lambda x: x.target])
def test_a_learner_that_reads_its_examples_is_told_so(read):
    def learner(examples):
        read(examples)
        cc.exemplars("memory", examples, dist.Laplace(0, 0.1))

    with pytest.raises(cc.ProgramError, match="pass its examples on unread"):
        cc.generalize([0.4], [0.5], learner)
