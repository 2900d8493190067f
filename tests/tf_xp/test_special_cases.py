"""Signed zeros, infinities, NaN, the ends of integer ranges, and the known differences."""

import itertools
from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from tf_xp.comparing import (
    COMPLEX,
    FLOAT,
    HALF,
    INTEGRAL,
    Call,
    assert_close,
    assert_identical,
    assert_same_zeros,
    ours,
    reference,
)
from tf_xp.drawing import BINARY, UNARY

from polyarray_tf import xp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -2.5, 3.0, -3.0, inf, -inf, nan, -nan]


def grid(values, dtype):
    return [x.ravel() for x in np.meshgrid(np.array(values, dtype), np.array(values, dtype))]


def differs(reason):
    return pytest.mark.xfail(strict=True, reason=reason, raises=AssertionError)


@pytest.mark.parametrize("name", sorted(n for n, d in (UNARY | BINARY).items() if FLOAT[0] in d))
def test_real_special_cases_hold(name):
    for dtype in FLOAT:
        operands = grid(SPECIAL, dtype)[: 1 + (name in BINARY)]
        found, expected = ours(name, Call(*operands)), reference(name, Call(*operands))
        assert_close(found, expected)
        if name not in ("maximum", "minimum"):  # The order of the two zeros is unspecified.
            assert_same_zeros(found.numpy(), expected)


# For these the standard gives no special cases, or leaves them to complex division.
UNSPECIFIED = {"reciprocal", "sign", "square"}


@pytest.mark.parametrize(
    "name", sorted(n for n, d in UNARY.items() if COMPLEX[0] in d and n not in UNSPECIFIED)
)
def test_complex_special_cases_and_branch_cuts_hold(name):
    for dtype, part in zip(COMPLEX, FLOAT):
        z = np.empty(len(SPECIAL) ** 2, dtype)
        z.real, z.imag = grid(SPECIAL, part)
        found, expected = ours(name, Call(z)).numpy(), reference(name, Call(z))
        if name == "expm1":  # NumPy's gives NaN for inf + 0j, against the standard.
            expected = reference("exp", Call(z)) - 1
        if found.dtype.kind != "c":
            assert_close(tf.constant(found), expected)
            continue
        for take_part in (np.real, np.imag):
            x, y = take_part(found), take_part(expected)
            # Beside a NaN, the sign of an infinity is unspecified.
            x, y = (np.where(np.isnan(expected), np.abs(each), each) for each in (x, y))
            assert_close(tf.constant(x), y, atol=16 * np.finfo(part).eps)


def test_the_sign_of_complex_zero_is_zero_and_of_nan_is_nan():
    signs = xp.sign(xp.asarray([0j, complex(nan, 1), complex(1, nan)])).numpy()
    assert signs[0] == 0
    assert np.isnan([signs[1:].real, signs[1:].imag]).all()


@pytest.mark.parametrize("name", sorted(n for n, d in BINARY.items() if INTEGRAL[0] in d))
def test_integer_functions_hold_at_the_ends_of_the_range(name):
    for dtype in INTEGRAL:
        info = np.iinfo(dtype)
        values = [info.min, info.max, info.max // 2 + 1, info.bits, 0, 1, 3, -1 if info.min else 2]
        x1, x2 = grid(values, dtype)
        if name in ("floor_divide", "remainder"):
            x2[x2 == 0] = 1
        if name == "pow" or "shift" in name:
            x2[x2 < 0] = 1
        assert_close(ours(name, Call(x1, x2)), reference(name, Call(x1, x2)), note=dtype)


def test_a_scalar_zero_keeps_its_sign_whichever_came_first():
    for dtype, zero in itertools.product(FLOAT, [-0.0, 0.0, -0.0]):
        x = xp.ones(1, dtype=getattr(xp, dtype))
        for found in (xp.multiply(x, zero), xp.full_like(x, zero)):
            assert_identical(found, np.array([zero], dtype))


def test_nan_sorts_last_and_sorting_is_stable():
    x = np.tile(np.float32([1, nan, -0.0, inf, 0.0, -nan, -inf, -1]), 40)
    for descending in (False, True):
        call = Call(x, descending=descending)
        assert_close(ours("argsort", call), reference("argsort", call))


def test_every_nan_is_unique_and_the_two_zeros_are_not():
    result = xp.unique_counts(xp.asarray([nan, 0.0, -0.0, nan]))
    assert_close(tuple(result), (np.float32([0, nan, nan]), np.int64([2, 1, 1])))


@pytest.mark.parametrize("name", ["max", "min", "mean", "prod", "std", "sum", "var"])
def test_nan_spreads_through_reductions(name):
    x = xp.asarray([[1, nan, 2], [nan, 1, 2], [1, 2, nan]])
    assert np.isnan(getattr(xp, name)(x, axis=1)).all()


def test_a_variance_with_no_degrees_of_freedom_is_nan():
    assert np.isnan(xp.var(xp.asarray([1.0, 2.0]), correction=2))


def test_a_purely_imaginary_number_is_true():
    assert xp.astype(xp.asarray([1j, 0j]), xp.bool).numpy().tolist() == [True, False]


def test_a_bound_beyond_the_dtype_does_not_wrap():
    x = xp.asarray([-100, 100], dtype=xp.int8)
    assert_close(xp.clip(x, -1000, xp.asarray(1000)), x)


def test_log2_of_a_float32_power_of_two_is_exact():
    exponents = np.arange(-100, 100, dtype=np.float32)
    assert_identical(xp.log2(tf.constant(2**exponents)), exponents)


@pytest.mark.parametrize("name", HALF)
def test_16_bit_floats_accumulate_in_float32(name):
    x = xp.ones((8192, 2), dtype=getattr(xp, name))
    assert xp.sum(x, axis=0)[0] == xp.cumulative_sum(x, axis=0)[-1, 0] == 8192
    assert xp.mean(x, axis=0)[0] == 1


@pytest.mark.parametrize("name", HALF)
def test_finfo_knows_the_16_bit_floats(name):
    found, expected = xp.finfo(getattr(xp, name)), ml_dtypes.finfo(np.dtype(name))
    for field in ("bits", "eps", "max", "min", "smallest_normal"):
        assert getattr(found, field) == float(getattr(expected, field))


@pytest.mark.parametrize("name", HALF)
def test_nextafter_steps_in_16_bits(name):
    x1, x2 = grid(SPECIAL, getattr(xp, name).as_numpy_dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x1, x2)
    assert_close(ours("nextafter", Call(x1, x2)), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        pytest.param(
            "greater",
            Call(np.float32([1e-40]), 0),
            marks=differs("TensorFlow's CPU kernels read subnormal numbers as zero"),
        ),
    ],
)
def test_known_differences_from_array_api_strict(name, call):
    assert_close(ours(name, call), reference(name, call))


@pytest.mark.xfail(
    strict=True,
    raises=tf.errors.UnimplementedError,
    reason="TensorFlow broadcasts over at most five groups of axes",
)
def test_broadcasting_alternates_over_six_axes():
    assert xp.add(xp.ones((2, 1) * 3), xp.ones((1, 2) * 3)).shape == (2,) * 6
