"""The evidence of people's sorts, against a sum over every way to split and lump."""

import functools
import json
from collections import Counter

import arviz as az
import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.workflow.people import noise

CELLS = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [0, 0, 1]], float)
NAMES, SORTS = [f"object{i + 1}" for i in range(4)], oracle.partitions(4)
PEOPLE = pd.DataFrame(
    [("a", 2, 2, 3, 3), ("a", 2, 3, 2, 3), ("b", 2, 2, 2, 3), ("c", 2, None, 3, 4)],
    columns=["participant", *NAMES],
)


def seated(labels, alpha):
    """The Chinese restaurant's probability, for an array of concentrations."""
    chance, sizes = 1.0, Counter()
    for count, label in enumerate(labels):
        chance = chance * (sizes[label] or alpha) / (count + alpha)
        sizes[label] += 1
    return chance


def kernel(piles, sort, level, alpha):
    total = 0
    for pieces in map(np.array, oracle.partitions(len(sort))):
        if all(len(set(zip(pieces, x, strict=True))) == pieces.max() + 1 for x in (piles, sort)):
            split = [seated(pieces[np.equal(sort, k)], level / (1 - level)) for k in set(sort)]
            lumped = np.array(piles)[np.unique(pieces, return_index=True)[1]]
            total = total + np.prod(split, axis=0) * seated(lumped, alpha / level)
    return total


@functools.cache
def sort_chances():
    chances = Counter()
    for (_, sorts), chance in oracle.posterior(CELLS).items():
        for sort in sorts:
            chances[sort] += chance / len(sorts)
    return chances


def chance_of(piles, given_sort):
    """An object that was left out may be anywhere."""
    placed = ~np.isnan(piles)
    whole = [
        x
        for x in SORTS
        if oracle.renumbered(np.array(x)[placed]) == oracle.renumbered(piles[placed])
    ]
    return sum(p * given_sort(x, sort) for sort, p in sort_chances().items() for x in whole)


@functools.cache
def on_nodes():
    """The log likelihood of each of people's sorts, and the log weights of the nodes."""
    places, weights = np.polynomial.legendre.leggauss(60)
    scores, others = np.polynomial.hermite_e.hermegauss(40)
    level, alpha = (places[:, None] + 1) / 2, np.exp(1.5 * scores)
    rows = PEOPLE[NAMES].to_numpy(float)
    logs = np.log([chance_of(x, functools.partial(kernel, level=level, alpha=alpha)) for x in rows])
    return logs, np.log(np.outer(weights / 2, others / others.sum())), level


def found(arguments=None, people=PEOPLE, **options):
    return cc.compare(CELLS, ["crosscat"], arguments, sorts=people, **options).evidence["crosscat"]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from(oracle.partitions(5)), st.floats(0.001, 0.999), st.floats(0.01, 50))
def test_the_noise_model_adds_up_to_one(sort, level, alpha):
    account = noise.AccountSorts(np.array([sort]), np.ones((1, 1)))
    values = np.array([level]), np.array([alpha])
    each = [noise.likelihood(np.array(x), account, *values).logs for x in oracle.partitions(5)]
    assert logsumexp(each) == pytest.approx(0, abs=1e-9)


def test_without_noise_each_sort_is_a_draw_of_the_accounts():
    each = [chance_of(x, lambda piles, sort: piles == sort) for x in PEOPLE[NAMES].to_numpy(float)]
    result = found({"noise": 0})
    assert result.reliable and result.log_evidence == pytest.approx(np.log(each).sum())
    assert result.by_participant["log_evidence"].sum() == pytest.approx(result.log_evidence)


def test_a_fixed_noise():
    given_sort = functools.partial(kernel, level=0.3, alpha=2.0)
    each = [chance_of(x, given_sort) for x in PEOPLE[NAMES].to_numpy(float)]
    assert found({"noise": 0.3, "pile_alpha": 2}).log_evidence == pytest.approx(np.log(each).sum())


@pytest.mark.parametrize("copies", [1, 30])
def test_a_learned_noise(copies):
    (logs, weights, level), result = on_nodes(), found(people=pd.concat([PEOPLE] * copies))
    scores = copies * logs.sum(0) + weights
    assert result.log_evidence == pytest.approx(logsumexp(scores), abs=5e-3)
    alone = result.by_participant["log_evidence"]
    assert alone["a"] == pytest.approx(logsumexp(copies * logs[:2].sum(0) + weights), abs=5e-3)
    mean, learned = np.exp(logsumexp(scores, b=level) - logsumexp(scores)), result.learned()
    assert learned.at["noise", "mean"] == pytest.approx(
        mean, abs=4 * learned.at["noise", "sd"] / 63
    )


def test_the_tests_notice_pieces_that_are_lumped_in_too_few_ways(monkeypatch):
    monkeypatch.setattr(noise, "factorial", lambda n: 1)
    with pytest.raises(AssertionError):
        test_a_fixed_noise()


@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_arviz_leaves_out_a_participant():
    (logs, weights, _), estimate = on_nodes(), az.loo(found().to_arviz(), pointwise=True)
    expected = logsumexp(logs.sum(0) + weights) - logsumexp(logs[2:].sum(0) + weights)
    each = estimate.loo_i if hasattr(estimate, "loo_i") else estimate.elpd_i
    assert float(each.sel(participant="a")) == pytest.approx(expected, abs=0.03)


def simulated(rng, fit, level, alpha, count):
    def restaurant(n, concentration):
        labels = []
        for i in range(n):
            new = rng.random() < concentration / (concentration + i)
            labels.append(i if new else labels[rng.integers(i)])
        return np.array(labels)

    (sorts, chances), rows = fit.sorts(), []
    for sort in sorts[rng.choice(len(sorts), count, p=chances)]:
        pieces = np.zeros(len(sort), int)
        for k in set(sort.tolist()):
            pieces[sort == k] = len(sort) * k + restaurant((sort == k).sum(), level / (1 - level))
        pieces = np.unique(pieces, return_inverse=True)[1]
        rows.append(2 + restaurant(pieces.max() + 1, alpha / level)[pieces])
    return pd.DataFrame(rows, columns=fit.table.objects)


@pytest.mark.slow
def test_simulated_participants_give_calibrated_accounts_and_noise():
    rng, cells = np.random.default_rng(0), cc.read_table("bugs_3_2").to_frame().iloc[:6]
    fits = {x: cc.fit(cells, x, method="exact", draws=1) for x in ("crosscat", "subset_search")}
    stated, ranks = [], []
    for truth in rng.choice(list(fits), 100):
        level = rng.random()
        people = simulated(rng, fits[truth], level, rng.lognormal(0, 1.5), 12)
        result = cc.compare(cells, fits, sorts=people)
        stated.append((result.ranking()["probability"]["crosscat"], truth == "crosscat"))
        ranks.append(
            result.evidence[truth].learned().at["noise", "5%"]
            < level
            < result.evidence[truth].learned().at["noise", "95%"]
        )
    chance, true = np.transpose(stated)
    right, expected = (chance > 0.5) == true, np.maximum(chance, 1 - chance)
    assert abs(right.sum() - expected.sum()) < 3.5 * np.sqrt((expected * (1 - expected)).sum())
    assert expected.mean() > 0.6 and stats.binomtest(sum(ranks), len(ranks), 0.9).pvalue > 1e-3


@pytest.mark.slow
def test_an_estimate_covers_the_exact_value():
    exact = cc.fit("bugs_3_2", method="exact", draws=1)
    people = simulated(np.random.default_rng(0), exact, 0.4, 2.0, 20)
    value = cc.compare("bugs_3_2", [exact], sorts=people).evidence["crosscat"].log_evidence
    for seed in range(2):
        result = cc.compare("bugs_3_2", ["crosscat"], sorts=people, method="estimate", seed=seed)
        result = result.evidence["crosscat"]
        assert result.reliable and result.log_evidence == pytest.approx(value, abs=4 * result.error)


def test_a_sort_that_the_draws_never_made_gives_no_estimate():
    odd = pd.DataFrame([[0, 1, 2, 3, 0, 1, 4, 5]], columns=cc.read_table("bugs_3_2").objects)
    fit = cc.fit("bugs_3_2", "single_system")
    result = cc.compare("bugs_3_2", [fit], {"noise": 0}, sorts=odd).evidence["single_system"]
    assert not result.reliable and result.log_evidence == -np.inf and "seldom seen" in result.note


def test_the_command_ranks_procedures_too(tmp_path):
    pd.DataFrame(CELLS.astype(int), NAMES, list("xyz")).to_csv(tmp_path / "table.csv")
    PEOPLE.to_csv(tmp_path / "sorts.csv", index=False)
    words = ["compare", str(tmp_path / "table.csv"), "crosscat", "independent", "subset_search"]
    words += ["--sorts", str(tmp_path / "sorts.csv")]
    for extra in ([], ["--set", "noise=0"]):
        models = json.loads(CliRunner().invoke(app, [*words, *extra, "--json"]).stdout)["models"]
        own = next(x for x in models if x["model"] == "crosscat")
        assert own["log_evidence"] == pytest.approx(
            found({"noise": 0} if extra else {}).log_evidence
        )
        assert len(models) == 3 and len(own["by_participant"]) == 3
        assert "people's sorts" in CliRunner().invoke(app, [*words, *extra]).stdout


def test_evidences_of_other_data_are_not_compared():
    with pytest.raises(cc.InputError, match="not evidences of the same sorts"):
        cc.Comparison({"sorts": found(), "cells": cc.evidence(CELLS)})
    with pytest.raises(cc.InputError, match="noise must be at least 0 and below 1"):
        found({"noise": 1.5})
