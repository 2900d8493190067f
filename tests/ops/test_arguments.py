"""Bad input is one error on every backend, and other spellings of good input work."""

import doctest
import re

import numpy as np
import pytest
from ops.calls import assert_close
from support import FRAMEWORKS, f32, host, plain

import polyarray as pa
from polyarray import ops

IMAGE, KERNEL, HEADS, ROWS = f32(1, 5, 6, 4), f32(3, 3, 4, 6), f32(2, 3, 4, 8), f32(2, 3)

MISFITS = [
    (ops.conv, (IMAGE, f32(3, 3, 5, 6)), "x [1, 5, 6, 4] and kernel [3, 3, 5, 6] with groups=1"),
    (ops.conv, (IMAGE, KERNEL, 1, "valid", 1, 2), "expected 8 channels in x, found 4"),
    (ops.conv, (IMAGE, f32(3, 3, 1, 6), 1, "valid", 1, 4), "must divide the 6 output channels"),
    (ops.conv, (IMAGE, KERNEL, 1, "valid", 1, 0), "groups must be at least 1, found 0"),
    (ops.conv, (IMAGE, f32(3, 4, 6)), "the kernel must have 4 axes"),
    (ops.conv, (IMAGE, f32(0, 3, 4, 6)), "sizes must be known and positive"),
    (ops.conv, (ROWS, ROWS), "1 to 3 spatial axes, found [2, 3]"),
    (ops.conv, (IMAGE, KERNEL, 1, "valid", 3), "spans [7, 7] doesn't fit in x [1, 5, 6, 4]"),
    (ops.conv, (IMAGE, KERNEL, 1, "full"), "of x [1, 5, 6, 4], found 'full'"),
    (ops.conv, (IMAGE, KERNEL, 1, -1), "padding must be at least 0, found -1"),
    (ops.conv, (IMAGE, KERNEL, 1, [(1, 1)]), "each of the 2 spatial axes of x [1, 5, 6, 4]"),
    (ops.conv, (IMAGE, KERNEL, 1, [(1, 1, 1), 1]), "takes pairs (before, after)"),
    (ops.conv, (IMAGE, KERNEL, (1, 2, 2, 1)), "stride must have an entry for each of the 2"),
    (ops.conv, (IMAGE, KERNEL, 0), "stride must be at least 1, found 0"),
    (ops.conv, (IMAGE, KERNEL, 1.5), "stride must be an integer, found float"),
    (ops.conv, (IMAGE, KERNEL, "same"), "stride must be an integer, found str"),
    (ops.max_pool, (IMAGE, 6), "spans [6, 6] doesn't fit in x [1, 5, 6, 4]"),
    (ops.max_pool, (f32(1, 0, 1), 2, 1, "same"), "spans [2] doesn't fit in x [1, 0, 1]"),
    (ops.avg_pool, (IMAGE, 2, 1, 2), "must be smaller than the window [2, 2]"),
    (ops.avg_pool, (IMAGE, 2, 1, "causal"), "padding must be 'valid', 'same'"),
    (ops.top_k, (ROWS, 4), "at most 3, the last size in [2, 3], found 4"),
    (ops.top_k, (ROWS, -1), "k must be at least 0"),
    (ops.top_k, (f32(), 1), "there is no axis -1 in shape []"),
    (ops.softmax, (ROWS, 2), "there is no axis 2 in shape [2, 3]"),
    (ops.log_softmax, (ROWS, (0, 1)), "axis must be an integer, found tuple"),
    (ops.logsumexp, (ROWS, (1, -1)), "names an axis of shape [2, 3] twice"),
    (ops.layer_norm, (ROWS, f32(2)), "weight must have shape [3], as the last axis of x [2, 3]"),
    (ops.layer_norm, (ROWS, None, ROWS), "bias must have shape [3]"),
    (ops.layer_norm, (ROWS, None, None, -1), "eps must be a number, and not negative"),
    (ops.gelu, (ROWS, "none"), "approximate must be True or False, found 'none'"),
    (ops.pad, (ROWS, [(1, 1)]), "a pair for each axis of [2, 3]"),
    (ops.pad, (ROWS, -1), "widths must be at least 0"),
    (ops.pad, (ROWS, 1, "edge"), "value must be a number, found str"),
    (ops.one_hot, (np.int32([1]), -1), "n must be at least 0"),
    (ops.einsum, ("ij,jk->ik", ROWS, ROWS), "with shapes [2, 3], [2, 3]: 'j' is both 3 and 2"),
    (ops.einsum, ("i,i", f32(1), f32(3)), "'i' is both 1 and 3"),
    (ops.einsum, ("...,...", f32(2), f32(3)), "an axis under '...' is both 2 and 3"),
    (ops.einsum, ("ii", ROWS), "'i' is both 2 and 3"),
    (ops.einsum, ("ij,jk", ROWS), "a term for each of the 1 arrays, found 2"),
    (ops.einsum, ("ijk", ROWS), "with shapes [2, 3]: expected a letter for each of 2 axes"),
    (ops.einsum, ("i", ROWS), "expected a letter for each of 2 axes, found 'i'"),
    (ops.einsum, ("ij->k", ROWS), "the result has 'k', which no array has"),
    (ops.einsum, ("ij->ii", ROWS), "the result has 'i' twice"),
    (ops.einsum, ("i1", ROWS), "expected letters and at most one '...', found 'i1'"),
    (ops.einsum, ("ij->i->j", ROWS), "found 'i->j'"),
    (ops.einsum, ("..j", ROWS), "found '..j'"),
    (ops.einsum, ("...j->j", ROWS), "the result must have '...' too"),
    (ops.einsum, (ROWS, "ij"), "expected a pattern such as"),
    (ops.conv_transpose, (IMAGE, f32(3, 3, 6, 4)), "expected 6 channels in x, found 4"),
    (ops.conv_transpose, (IMAGE, KERNEL, 1, 4), "padding [(4, 4), (4, 4)] leaves nothing of x"),
    (ops.attention, (HEADS, *[f32(2, 3, 3, 8)] * 2), "in k and v, which divide those of q"),
    (ops.attention, (ROWS, ROWS, ROWS), "expected 4 axes in each"),
    (ops.attention, (HEADS, f32(2, 3, 2, 8), HEADS), "k [2, 3, 2, 8] and v [2, 3, 4, 8] don't fit"),
    (ops.attention, (HEADS, f32(2, 3, 4, 7), HEADS), "the same depth in q and k"),
    (ops.attention, (HEADS, HEADS, f32(2, 5, 4, 8)), "the same length in k and v"),
    (ops.attention, (HEADS, HEADS, HEADS, ROWS > 0), "mask [2, 3] doesn't broadcast"),
    (ops.relu, (None,), "x must be an array, found NoneType"),
]
WRONG_DTYPES = [
    (ops.sigmoid, (np.complex64([1]),), "expected real numbers, found complex64"),
    (ops.one_hot, (ROWS, 3), "indices must be integers, found float32"),
    (ops.pad, (np.uint8([1]), 1, -1), "the value -1 doesn't fit in uint8"),
    (ops.pad, (np.int32([1]), 1, 0.5), "the value 0.5 doesn't fit in int32"),
    (ops.pad, (np.float16([1]), 1, 1e9), "doesn't fit in float16"),
    (ops.attention, (HEADS, HEADS, HEADS, f32(3, 3)), "mask must be true where a query attends"),
    (ops.relu, (["a"],), "x must hold numbers"),
]


@pytest.mark.parametrize(
    ("error", "cases"), [(pa.NestError, MISFITS), (pa.ConversionError, WRONG_DTYPES)]
)
def test_bad_input_is_the_same_error_eagerly_and_under_jit(backend, error, cases):
    for function, arguments, message in cases:
        pattern = f"^{function.__name__}: .*{re.escape(message)}"
        for call in (function, pa.jit(function, fuse=False)):
            with pytest.raises(error, match=pattern):
                call(*pa.convert(arguments, backend))


def test_a_variable_a_masked_array_and_two_frameworks_are_refused(backend):
    with pytest.raises(
        pa.NestError, match="kernel must be an array, found Variable; use its .value"
    ):
        ops.conv(IMAGE, pa.variable(KERNEL, backend=backend))
    with pytest.raises(pa.ConversionError, match="would lose its mask"):
        ops.layer_norm(pa.convert(ROWS, backend), np.ma.array([1.0, 2, 3], mask=[0, 1, 0]))
    for other in set(FRAMEWORKS) - {backend} if backend in FRAMEWORKS else ():
        with pytest.raises(pa.BackendError, match=f"{backend} at x and {other} at kernel"):
            ops.conv(pa.convert(IMAGE, backend), pa.convert(KERNEL, other))


def test_other_spellings_of_a_setting_mean_the_same(backend):
    rng = np.random.default_rng(0)
    x, kernel = pa.convert([rng.normal(size=y.shape).astype("f") for y in (IMAGE, KERNEL)], backend)
    expected = host(ops.conv(x, kernel, (1, 1), ((1, 1), (1, 1))))
    for stride, padding in [
        (np.int64(1), " SAME"),
        ([1, 1], np.int8(1)),
        (np.array([1, 1]), [1, 1]),
        (np.array(1), np.ones((2, 2), int)),
    ]:
        assert_close(ops.conv(x, kernel, stride, padding, np.uint8(1), np.int32(1)), expected)
    line = x[:, 0, ...]
    assert plain(ops.max_pool(line, 3, 1, (2, 0))) == plain(ops.max_pool(line, [3], [1], [[2, 0]]))
    assert plain(ops.logsumexp(x, [0, np.int64(1)], np.True_)) == plain(ops.logsumexp(x, (0, 1), 1))
    assert plain(ops.pad(pa.convert(np.int8([1]), backend), [1, 0], np.float64(2))) == [2, 1]
    hot = ops.one_hot(pa.convert(np.int32(1), backend), np.int64(2), x.dtype)
    assert_close(hot, np.array([0.0, 1]))


def test_python_numbers_go_to_the_default_backend_as_float32(backend):
    with pa.use_backend(backend):
        found = [ops.sigmoid(0), ops.softmax([1.0, 1.0]), ops.one_hot(1, 2), ops.relu([-1.5])]
    assert {pa.backend_of(x).name for x in found} == {backend}
    assert_close(found, [np.array(x, float) for x in (0.5, [0.5, 0.5], [0, 1], [0])])


def test_numpy_operands_follow_the_frameworks_array(backend):
    ones = np.ones((1, 2, 1, 1), np.float32)
    mask = pa.convert(np.int32([1, 0]), backend)
    found = ops.attention(ones, ones, ones.cumsum(1), mask)
    assert (pa.backend_of(found).name, plain(found)) == (backend, ones.tolist())
    assert plain(ops.attention(found, ones, ones.cumsum(1), [0, 1])) == (2 * ones).tolist()


@pytest.mark.parametrize(
    ("image", "kernel", "result"),
    [
        ("uint8", "float16", "float16"),
        ("bfloat16", "float32", "float32"),
        ("bool", "int8", "float32"),
    ],
)
def test_operands_are_promoted(backend, image, kernel, result):
    x, weights = pa.convert([np.ones((1, 2, 1), image), np.ones((2, 1, 1), kernel)], backend)
    assert_close(ops.conv(x, weights), np.full((1, 1, 1), 2.0), result)
    half = pa.convert(np.float16([1, 3]), backend)
    assert_close(ops.layer_norm(half, [2.0, 2.0]), np.array([-2.0, 2]), "float16")


@pytest.mark.parametrize("member", [*map(vars(ops).get, ops.__all__), pa.backend.Kernels])
def test_every_function_has_an_example_that_runs(member):
    (test,) = [
        x for x in doctest.DocTestFinder().find(member, globs={"np": np, "pa": pa}) if x.examples
    ]
    assert doctest.DocTestRunner().run(test).failed == 0
