"""A sampler that is written wrongly is refused, or fails the verdict, with the cause named."""

import copy
import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_equal

import ppl_crosscat as cc

SHIFT = [0.0]


class Walk(cc.Sampler):
    """Metropolis on a Normal. Its parameters have names of its own."""

    def start(self, seed, chain):
        rng = np.random.default_rng([seed, chain])
        return rng.normal(0, 10), rng

    def run(self, now, n, every):
        (x, rng), path = now, []
        for _ in range(n * every):
            new = x + 2.4 * rng.normal()
            if -rng.exponential() < ((x - SHIFT[0]) ** 2 - (new - SHIFT[0]) ** 2) / 2:
                x = new
            path.append(x)
        return (x, rng), {"x": np.array(path[every - 1 :: every])}

    def label_free(self, draws):
        return draws


def walk(**methods):
    return type("Mine", (Walk,), methods)()


def returning(change):
    """`change(state before, state after, draws)` is what `run` returns."""
    return walk(run=lambda self, x, *n: change(copy.deepcopy(x), *Walk.run(self, x, *n)))


def judging(label_free):
    return walk(label_free=lambda _, draws: label_free(draws))


def doubled(draws):
    draws["x"] *= 2
    return draws


def adapting(self, state, sweeps):
    self.step = getattr(self, "step", 1) * 1.1
    return state


def one_stream(_, seed, chain):
    return 10.0 * chain, np.random.default_rng(seed)


REFUSED = {
    "one stream": (walk(start=one_stream), "same random numbers"),
    "no seed": (walk(start=lambda *_: (0.0, np.random.default_rng())), "only on seed and chain"),
    "no start": (walk(start=lambda *_: None), "start must return"),
    "old state": (returning(lambda old, _, x: (old, x)), "generator or key advanced"),
    "old generator": (returning(lambda old, new, x: ((new[0], old[1]), x)), "key advanced"),
    "old position": (returning(lambda old, new, x: ((old[0], new[1]), x)), "last position"),
    "old key": (
        walk(
            start=lambda _, seed, chain: jax.random.key(chain),
            run=lambda _, key, n, thin: (key, {"x": jax.random.normal(key, (n,))}),
        ),
        "key advanced",
    ),
    "global": (walk(run=lambda _, x, n, thin: (x, {"x": np.random.normal(size=n)})), "np.random"),
    "attribute": (walk(warm_up=adapting), "changed its own attributes"),
    "list": (returning(lambda _, new, x: (new, {"x": list(x["x"])})), r"draws\['x'\] is a list"),
    "only draws": (returning(lambda _, new, x: x), r"must return \(state, draws\)"),
    "swapped": (returning(lambda _, new, x: (x, new)), r"must return \(state, draws\)"),
    "no thinning": (
        walk(run=lambda self, x, n, thin: Walk.run(self, x, n * thin, 1)),
        r"draws=1 and thin=100, draws\['x'\] has the shape \(100,\)",
    ),
    "in place": (judging(doubled), "must not change the draws"),
    "array": (judging(lambda x: x["x"]), "must return a dict"),
    "nothing": (judging(lambda x: {}), "must return a dict"),
    "transposed": (judging(lambda x: {"x": x["x"].T}), r"axes \(chain, draw"),
}


@pytest.mark.parametrize(("sampler", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_mistake_is_refused_by_name(sampler, cause):
    with pytest.raises(cc.ProgramError, match=cause):
        cc.run_sampler(sampler, warmup=100, draws=30)


def counted(_, state, n, thin):
    """Sound, but that every chain has the same seed."""
    x = [np.random.default_rng(state + (i + 1) * thin).normal() for i in range(n)]
    return state + n * thin, {"x": np.array(x)}


FAILED = {
    "identical": (walk(start=lambda *_: 0, run=counted), "Chains 0 and 1 are identical"),
    "all NaN": (judging(lambda x: {"x": x["x"] * np.nan}), "x is NaN or infinite in 100%"),
    "some infinite": (
        judging(lambda x: {**x, "y": np.where(x["x"] > 2, np.inf, x["x"])}),
        "y is NaN or infinite in",
    ),
    "stuck": (
        walk(start=lambda *_: 0, run=lambda _, x, n, thin: (x, {"x": np.zeros(n)})),
        "never moved",
    ),
}


@pytest.mark.parametrize(("sampler", "cause"), FAILED.values(), ids=FAILED)
def test_draws_that_only_seem_to_agree_fail_the_verdict(sampler, cause):
    fit = cc.run_sampler(sampler, max_sweeps=3000)
    assert not fit.diagnostics.converged and cause in fit.diagnostics.verdict
    assert fit.settings.stopped == "budget"


def test_one_constant_among_the_quantities_passes_and_is_named():
    found = cc.run_sampler(judging(lambda x: {**x, "k": np.ones_like(x["x"])})).diagnostics
    assert found.converged and "k never moved" in found.verdict


@dataclasses.dataclass(frozen=True)
class Kept:
    x: np.ndarray


def test_draws_may_be_a_dataclass():
    class Records(Walk):
        def run(self, *given):
            state, draws = super().run(*given)
            return state, Kept(**draws)

        def label_free(self, draws):
            return {"x": draws.x}

    assert_equal(
        vars(cc.run_sampler(Records()).extend(5).draws), cc.run_sampler(Walk()).extend(5).draws
    )


def edited_attribute(sampler):
    sampler.data["y"][-1] += 1e-9


def edited_global(_):
    SHIFT[0] += 0.05


@pytest.mark.parametrize("edit", [edited_attribute, edited_global])
def test_a_slightly_changed_sampler_is_not_taken_for_the_same(edit, tmp_path):
    for seed in range(8):
        sampler, options = Walk(), {"seed": seed, "draws": 20, "checkpoint": tmp_path / str(seed)}
        SHIFT[0], sampler.data, sampler.other = 0.0, {"y": np.zeros(3)}, lambda: None
        fit = cc.run_sampler(sampler, warmup=100, **options)
        fit.with_code(sampler := copy.deepcopy(sampler))
        edit(sampler)
        try:
            with pytest.raises(cc.InputError, match="Cannot go on"):
                cc.run_sampler(sampler, warmup=100, **options)
            with pytest.raises(cc.InputError, match="not the model"):
                fit.with_code(sampler)
            assert fit.draws["x"].shape == (4, 20)
        finally:
            SHIFT[0] = 0.0
