"""Every function against array-api-strict."""

import inspect
import itertools
import operator

import array_api_strict as strict
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies as st
from tf_xp.comparing import (
    ALL,
    FLOATING,
    REAL,
    Call,
    assert_close,
    assert_identical,
    ours,
    reference,
    seeded,
)
from tf_xp.drawing import BINARY, CASES, UNARY, Draw

from polyarray_tf import xp

# NumPy warns about the mean of nothing, and array-api-strict about choosing a version.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

NOT_IN_THE_STANDARD = {"ArrayAPIStrictFlags", "Device", "__version__"} | {
    f"{verb}_array_api_strict_flags" for verb in ("get", "set", "reset")
}
EXTENSIONS = ("fft", "linalg")
NEWER = {"broadcast_shapes", "eig", "eigvals", "isin"}
NAMES = set(strict.__all__) - NOT_IN_THE_STANDARD - NEWER
FUNCTIONS = sorted(name for name in NAMES if inspect.isfunction(getattr(strict, name)))
FUNCTIONS += [
    f"{extension}.{name}"
    for extension in EXTENSIONS
    for name in getattr(strict, extension).__all__
    if name not in NEWER
]


def test_the_names_are_the_standards_and_two_more_dtypes():
    assert set(xp.__all__) == NAMES | {"float16", "bfloat16"}
    for extension in EXTENSIONS:
        assert (
            set(getattr(xp, extension).__all__) == set(getattr(strict, extension).__all__) - NEWER
        )
    assert xp.__array_api_version__ == "2024.12"
    for name in ("e", "inf", "nan", "newaxis", "pi"):
        assert repr(getattr(xp, name)) == repr(getattr(strict, name))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures_are_the_standards(name):
    mine, theirs = map(operator.attrgetter(name), (xp, strict))
    found, expected = (inspect.signature(each).parameters for each in (mine, theirs))
    assert [(p.name, p.kind) for p in found.values()] == [
        (p.name, p.kind) for p in expected.values()
    ]
    # array-api-strict has a sentinel for some defaults of None, and none for expand_dims's axis.
    for p in expected.values():
        if isinstance(p.default, int | float | str | None):
            assert found[p.name].default == p.default
    assert mine.__name__ == name.rpartition(".")[2]
    assert mine.__doc__


@pytest.mark.parametrize("name", sorted(CASES))
@seeded
@given(st.data())
def test_results_match_array_api_strict_on_every_dtype(name, data):
    dtypes, draw_call = CASES[name]
    for dtype in dtypes:
        call = draw_call(Draw(data, dtype), name)
        expected = reference(name, call)
        if name == "unique_values":
            expected = np.sort(expected)
        # These cancel, so their error is relative to the operands and not to the result.
        cancels = name == "logaddexp" or (name in UNARY and dtype.startswith("complex"))
        atol = 4 * np.finfo(dtype).eps if cancels else None
        assert_close(ours(name, call), expected, atol=atol, note=call)


@pytest.mark.parametrize("name", sorted(UNARY | BINARY))
def test_elementwise_functions_keep_0d_and_empty_shapes(name):
    for dtype, shape in itertools.product(CASES[name][0], [(), (2, 0)]):
        operands = [np.ones(shape, dtype)] * (1 + (name in BINARY))
        found, expected = ours(name, Call(*operands)), reference(name, Call(*operands))
        assert (found.dtype.name, found.shape) == (expected.dtype.name, expected.shape)


@pytest.mark.parametrize("name", sorted(BINARY))
def test_a_python_scalar_takes_the_arrays_dtype(name):
    scalars = {"b": [True], "i": [3], "u": [3], "f": [3, 0.3], "c": [3, 0.3, 2j]}
    for dtype in BINARY[name]:
        x = np.array([1, 2], dtype)
        for value in scalars[x.dtype.kind]:
            for call in (Call(x, value), Call(value, x)):
                assert_close(ours(name, call), reference(name, call), note=call)


def test_promotion_and_casting_follow_the_standards_table():
    for a, b in itertools.product(ALL, ALL):
        mine, theirs = ((getattr(each, a), getattr(each, b)) for each in (xp, strict))
        assert xp.can_cast(*mine) == strict.can_cast(*theirs), (a, b)
        try:
            expected = strict.result_type(*theirs)
        except TypeError:
            continue
        assert getattr(strict, xp.result_type(*mine).name) == expected, (a, b)


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ((xp.float32, 1j), xp.complex64),
        ((xp.float64, 1j), xp.complex128),
        ((xp.int8, 1), xp.int8),
        ((xp.int8, 0.5), xp.float32),
        ((xp.bool, 1), xp.int64),
        ((xp.bool, xp.uint8), xp.uint8),
        ((xp.int64, xp.float16), xp.float16),
        ((xp.float16, xp.bfloat16), xp.float32),
        ((xp.bfloat16, xp.complex64), xp.complex64),
        ((xp.bfloat16, np.float64(2)), xp.bfloat16),
    ],
)
def test_between_kinds_the_higher_wins(operands, expected):
    arrays = [xp.ones(2, dtype=x) if isinstance(x, tf.DType) else x for x in operands]
    assert xp.result_type(*operands) == xp.result_type(*arrays) == expected
    assert xp.add(*arrays).dtype == xp.where(xp.asarray(True), *arrays).dtype == expected


def test_floating_functions_read_integers_as_float32():
    x = xp.asarray([1, 4])
    assert_close([xp.sqrt(x), xp.divide(x, 2)], list(np.float32([[1, 2], [0.5, 2]])))
    assert_close(xp.mean(x), np.float32(2.5))


@pytest.mark.parametrize("name", ALL)
def test_dtype_queries_match_array_api_strict(name):
    mine, theirs = getattr(xp, name), getattr(strict, name)
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "numeric"]
    for kind in [*kinds, "real floating", "complex floating", ("bool", "real floating")]:
        assert xp.isdtype(mine, kind) == strict.isdtype(theirs, kind)
        listed = (each.__array_namespace_info__().dtypes(kind=kind) for each in (xp, strict))
        assert set(next(listed)) == set(next(listed))
    assert xp.isdtype(mine, (xp.int8, xp.float32)) == (name in ("int8", "float32"))
    if name != "bool":
        query = "finfo" if name in FLOATING else "iinfo"
        found, expected = vars(getattr(xp, query)(mine)), vars(getattr(strict, query)(theirs))
        assert getattr(xp, query)(xp.ones(1, dtype=mine)) == getattr(xp, query)(mine)
        assert found | {"dtype": getattr(strict, found["dtype"].name)} == expected


@seeded
@given(st.data())
def test_creation_matches_array_api_strict(data):
    for name in ALL:
        d = Draw(data, name)
        shape, dtype = d.pick(d.shape(), 3), d.dtype
        calls = {
            "zeros": Call(shape, dtype=dtype),
            "ones": Call(shape, dtype=dtype),
            "full": Call(shape, d.array(()).item(), dtype=dtype),
            "eye": Call(d.integer(0, 4), d.pick(None, 0, 3), k=d.integer(-4, 4), dtype=dtype),
            "asarray": Call(d.some().tolist(), dtype=dtype),
        }
        if name in REAL:
            step = d.pick(1, 3, -2) if dtype.kind != "f" else d.pick(1, 0.25, -1.5)
            calls["arange"] = Call(d.integer(0, 20), d.pick(None, 0, 9), step, dtype=dtype)
        if name in FLOATING:
            ends = d.array(2, tame=True).tolist()
            calls["linspace"] = Call(*ends, d.pick(5, 1, 0), dtype=dtype, endpoint=d.flag())
        for function, call in calls.items():
            assert_close(ours(function, call), reference(function, call), note=(function, call))
        zeros = np.zeros(shape, dtype)
        assert_identical(ours("empty", calls["zeros"]), zeros)
        assert_identical(ours("empty_like", Call(zeros)), zeros)


def test_the_default_dtypes_are_float32_complex64_and_int64():
    made = {
        xp.float32: [xp.zeros(1), xp.eye(1), xp.arange(1.0), xp.linspace(0, 1, 2), xp.asarray([])],
        xp.complex64: [xp.asarray([1, 1j]), xp.full(1, 1j), xp.linspace(0, 1j, 2)],
        xp.int64: [xp.asarray([True, 2]), xp.full((), 1), xp.arange(2)],
        xp.bool: [xp.asarray(True), xp.full(1, False)],
    }
    for dtype, arrays in made.items():
        assert {x.dtype for x in arrays} == {dtype}
    assert xp.__array_namespace_info__().default_dtypes() == {
        "real floating": xp.float32,
        "complex floating": xp.complex64,
        "integral": xp.int64,
        "indexing": xp.int64,
    }
