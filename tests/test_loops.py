"""What kernels are written with, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from scipy import stats

import ppl_crosscat as cc
from ppl_crosscat import arrays
from ppl_crosscat.loops import Stream, fused, fusing, get, put, repeat

pytestmark = pytest.mark.usefixtures("x64")
PASS = 1e-4


def test_log_and_exp_keep_their_digits_and_their_limits():
    x = np.random.default_rng(0).uniform(-700, 700, 10_000)
    assert_allclose(arrays.exp(jnp.asarray(x)), np.exp(x), rtol=1e-12)
    assert_allclose(arrays.log(jnp.exp(x)), x, rtol=1e-15, atol=1e-15)
    assert_equal(
        np.asarray(arrays.log(jnp.array([0, 1, np.inf, -1]))), [-np.inf, 0, np.inf, np.nan]
    )
    assert_equal(np.asarray(arrays.exp(jnp.array([-np.inf, -1e9, 0, np.nan]))), [0, 0, 1, np.nan])
    assert jax.grad(lambda x: arrays.log(arrays.exp(x) + 1))(jnp.zeros(())) == 0.5
    rough = arrays.rough_log(jnp.exp(x / 20).astype(np.float32)) * arrays.ROUGH_UNIT
    assert_allclose(rough, x / 20, atol=0.01)


@given(st.lists(st.integers(0, 9), min_size=5, max_size=5), st.integers(-1, 10))
def test_bisect_finds_what_searchsorted_does(values, wanted):
    found = jax.jit(arrays.bisect)(np.sort(values), wanted)
    assert found == min(np.searchsorted(np.sort(values), wanted), 4)


def test_options_are_picked_by_their_weights_whatever_the_spare_slots():
    weights, uniforms = np.array([0, 3.0, 0, 1, 4, 0]), (np.arange(800) + 0.5) / 800
    pick = jax.vmap(arrays.pick_weighted, (None, 0))
    assert_equal(np.bincount(pick(weights, uniforms), minlength=6), 100 * weights)
    assert_equal(pick(np.pad(weights, (0, 9)), uniforms), np.asarray(pick(weights, uniforms)))


def test_a_stream_is_uniform_and_its_parts_are_independent():
    stream, numbers = Stream.of(jax.random.key(0)), np.arange(400)
    table = np.asarray(jax.vmap(lambda part: stream.part(part).uniform(numbers))(numbers))
    assert stats.kstest(table.ravel(), "uniform").pvalue > PASS
    own = np.broadcast_to(stream.uniform(numbers)[:, None], table.shape)[:, :1]
    pairs = (table[1:], table[:-1]), (table[:, 1:], table[:, :-1]), (own, table[:, :1])
    for first, second in pairs:
        counts = np.histogram2d(first.ravel(), second.ravel(), 6, [(0, 1)] * 2)[0]
        assert stats.chisquare(counts.ravel()).pvalue > PASS


def test_every_order_is_equally_likely():
    stream = Stream.of(jax.random.key(0))
    orders = np.asarray(jax.vmap(lambda part: stream.part(part).order(4, 6))(np.arange(4800)))
    assert (orders[:, 4:] == [4, 5]).all()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > PASS


# XLA cannot put the last three in a kernel, and aborts on one that leaves an input unread.
STEPS = {
    "plain": (lambda x: x / 2 + 1, True),
    "a large constant": (lambda x: x + get(jnp.asarray(np.arange(9000.0)), x[0, 0]), True),
    "a product": (lambda x: x @ x / 99, False),
    "a sort": (lambda x: jnp.sort(-x), False),
    "a long sum": (lambda x: x + jnp.tile(x, (16, 8)).mean(), False),
}


@pytest.mark.parametrize("name", STEPS)
def test_fusing_changes_no_result(name):
    step, fuses = STEPS[name]

    def loop(x, unread):
        return repeat(3, lambda i, x: put(step(x), (unread * 2, i)[1], i), x)

    x = np.arange(64.0).reshape(8, 8)
    with fusing():
        lowered = jax.jit(fused(loop)).lower(x, np.ones(9000))
    assert ("xla_cpu_small_call" in lowered.as_text()) == fuses
    assert_allclose(lowered.compile()(x, np.ones(9000)), loop(x, 0), rtol=1e-12)


def test_a_users_own_vmap_is_left_alone():
    labels = np.array([[2, 0, 2]], np.int32), np.zeros((1, 3, 4), np.int32)
    found = jax.jit(jax.vmap(cc.State.canonical))(cc.State(*labels, 4))
    assert found.systems.tolist() == [[0, 1, 0]]
