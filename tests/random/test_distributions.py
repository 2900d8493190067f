"""The draws follow their distributions. The seeds are fixed, so no test fails by chance."""

import itertools
import math
from statistics import NormalDist

import numpy as np
import pytest
from support import host, plain

import polyarray as pa
from polyarray import random
from polyarray.random import _quantiles

KEY, COUNT = random.key(11, backend="numpy"), 200_000
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def assert_follows(outcomes, probabilities):
    """Pearson's test, which also fails a fit that is too good, at about 1 in 10,000 each."""
    expected = np.asarray(probabilities) * outcomes.size
    counts = np.bincount(outcomes.ravel(), minlength=len(expected))
    freedom = len(expected) - 1
    ratio = ((counts - expected) ** 2 / expected).sum() / freedom
    spread = 2 / (9 * freedom)  # The cube root of the ratio is close to normal.
    assert abs(ratio ** (1 / 3) - 1 + spread) < 3.7 * math.sqrt(spread)


def assert_even(outcomes, count):
    assert_follows(outcomes.astype(int), np.full(count, 1 / count))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_floats_are_even_and_independent_of_their_neighbours(dtype):
    values = (random.uniform(KEY, COUNT, dtype, -3, 5) + 3) / 8
    assert_even(values * 256, 256)
    cells = (values * 16).astype(int)
    assert_even(cells[::2] * 16 + cells[1::2], 256)


def test_related_keys_give_independent_draws():
    seeds = np.stack([random.key(seed) for seed in range(4000)])
    folded = np.stack([random.fold_in(KEY, step) for step in range(4000)])
    for keys in (seeds, folded):
        cells = pa.vmap(lambda key: random.randint(key, 10, 0, 8))(keys)
        assert_even(cells[::2] * 8 + cells[1::2], 64)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_floats_fit_in_the_centre_and_in_the_tails(dtype):
    edges = np.linspace(-4, 4, 41)
    shares = np.diff([0, *map(NormalDist().cdf, edges), 1])
    assert_follows(np.searchsorted(edges, random.normal(KEY, 5 * COUNT, dtype)), shares)


@pytest.mark.parametrize(
    ("quantile", "bits", "dtype", "tolerance"),
    [(_quantiles.normal32, 23, "float32", 1e-5), (_quantiles.normal64, 52, "float64", 1e-10)],
)
def test_the_quantiles_hold_out_to_the_most_extreme_draws(quantile, bits, dtype, tolerance):
    steps = [0, *(2**power for power in range(bits))]
    units = np.array([*steps, *(2**bits - 1 - step for step in steps)]) / 2**bits
    offset = 2.0 ** -(bits + 2)
    expected = [
        NormalDist().inv_cdf(u + offset) if u < 0.5 else -NormalDist().inv_cdf(1 - u - offset)
        for u in units
    ]
    np.testing.assert_allclose(quantile(np, units.astype(dtype)), expected, rtol=tolerance)


@pytest.mark.parametrize("span", [2, 7, 100, 3 * 2**30, 2**32])
def test_integers_are_even_for_spans_that_a_remainder_would_bias(span):
    values = random.randint(KEY, COUNT, -(2**31), span - 2**31).astype(np.int64) + 2**31
    bins = span if span <= 100 else 96
    assert_even(values * bins // span, bins)
    assert_even(values % bins, bins)


def test_each_element_can_have_its_own_range(backend):
    low, high = pa.convert([np.int32([0, -5, 7]), np.int32([[8], [20]])], backend)
    values = host(random.randint(random.key(0, backend=backend), (500, 2, 3), low, high))
    assert values.min(0).tolist() == [[0, -5, 7]] * 2
    assert values.max(0).tolist() == [[7] * 3, [19] * 3]


def test_bernoulli_is_true_as_often_as_asked():
    never, rarely, always = random.bernoulli(KEY, [[0], [0.03], [1]], (3, COUNT))
    assert (never.any(), always.all()) == (False, True)
    assert_follows(rarely.astype(int), [0.97, 0.03])


@pytest.mark.parametrize(("offset", "dtype"), [(0, "float16"), (1e7, "float32"), (1e15, "float64")])
def test_categorical_follows_the_softmax_and_never_draws_a_masked_choice(backend, offset, dtype):
    offset = min(offset, 1e7) if backend == "jax" else offset
    logits = (np.array([-np.inf, 0, 1, 3, -np.inf]) + offset).astype(dtype)
    columns = np.broadcast_to(logits[:, None], (5, 20_000))
    drawn = host(random.categorical(random.key(1, backend=backend), columns, axis=0))
    assert set(drawn.tolist()) == {1, 2, 3}
    assert_follows(drawn - 1, np.exp([0, 1, 3]) / np.exp([0, 1, 3]).sum())


def test_every_permutation_is_as_likely_as_any_other():
    orders = {order: index for index, order in enumerate(itertools.permutations(range(4)))}
    drawn = [orders[tuple(random.permutation(key, 4))] for key in random.split(KEY, 2400)]
    assert_even(np.array(drawn), 24)


def test_a_long_permutation_breaks_ties_at_random_and_alike_everywhere(backend):
    high, low = random.split(KEY, 300_000).view(np.int32).T
    assert len(np.unique(high)) < len(high)
    found = host(random.permutation(pa.convert(KEY, backend), 300_000))
    assert np.array_equal(found, np.lexsort([low, high]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("as_arrays", [False, True])
def test_rounding_never_reaches_maxval_and_a_wide_range_doesnt_overflow(backend, dtype, as_arrays):
    key = random.key(2, backend=backend)
    stored = host(random.normal(key, 1000, dtype)).dtype
    assert stored == pa.get_backend(backend).narrow(pa.VariableSchema([], dtype).dtype)
    info = pa.backend.dtype_info(stored)
    step, most = 4 * float(info.eps), float(info.max)
    for low, high in [(0.0, 1.0), (1, 1 + step), (-1 - step, -1), (-1, 0), (-most, most)]:
        bounds = pa.convert(np.array([low, high], stored), backend) if as_arrays else (low, high)
        values = host(random.uniform(key, 1000, dtype, bounds[0], bounds[1]))
        assert values.dtype == stored
        assert low <= float(values.min()) < float(values.max()) < high


def test_equal_bounds_give_that_value(backend):
    key = random.key(0, backend=backend)
    assert plain(random.uniform(key, 2, minval=3, maxval=3)) == [3, 3]
    assert plain(random.uniform(key, 2, minval=[0, -2], maxval=[0, -2])) == [0, -2]
