"""`linalg` and `fft` against array-api-strict, and with tracing, vectorizing and gradients."""

import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings, strategies as st
from tf_xp.comparing import (
    ALL,
    COMPLEX,
    FLOAT,
    FLOATING,
    HALF,
    NUMERIC,
    Call,
    assert_close,
    ours,
    reference,
    seeded,
)
from tf_xp.drawing import Draw

import polyarray as pa
from polyarray_tf import xp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

few = settings(seeded, max_examples=seeded.max_examples // 2 + 1)
CASES = {}


def case(dtypes, extension, *names):
    return lambda draw: CASES.update({f"{extension}.{name}": (dtypes, draw) for name in names})


def noise(d, *shape):
    """Distinct values, so that no singular values, eigenvalues or magnitudes tie."""
    real, imag = np.random.default_rng(d.integer(0, 99)).normal(size=(2, *shape))
    return np.asarray(real + 1j * imag if d.dtype.kind == "c" else real, d.dtype)


def matrices(d, square=False, min_side=0):
    """A stack of matrices that are far from singular."""
    *stack, rows, columns = d.shape(2, min_side, 4)
    columns = rows if square else columns
    return noise(d, *stack, rows, columns) / 4 + np.eye(rows, columns, dtype=d.dtype) * 2


def adjoint(x):
    return xp.conj(xp.matrix_transpose(x))


@case(FLOATING, "linalg", "det", "slogdet", "inv")
def _(d, name):
    return Call(matrices(d, square=True) * d.pick(1, -1))


@case(FLOATING, "linalg", "cholesky", "eigh", "eigvalsh")
def _(d, name):
    x = matrices(d, square=True)
    return Call(x + x.conj().mT, **({"upper": d.flag()} if "cholesky" in name else {}))


@case(FLOATING, "linalg", "svdvals", "qr", "svd")
def _(d, name):
    options = {
        "linalg.qr": {"mode": d.pick("reduced", "complete")},
        "linalg.svd": {"full_matrices": d.flag()},
    }
    return Call(matrices(d), **options.get(name, {}))


@case(FLOATING, "linalg", "pinv", "matrix_rank")
def _(d, name):
    x = matrices(d, min_side=int("rank" in name))
    x[..., -1:] *= d.pick(1, 1e-2)
    each = np.full(x.shape[:-2], 0.1, x.real.dtype)
    return Call(x, rtol=d.pick(None, 0.1, each))


@case(FLOATING, "linalg", "solve")
def _(d, name):
    x = matrices(d, square=True)
    *stack, size, _ = x.shape
    shape = d.pick((size,), (*d.narrowed(stack), size, d.pick(2, 1)), (2, *stack, size, 3))
    return Call(x, noise(d, *shape))


@case(FLOATING, "linalg", "matrix_power")
def _(d, name):
    return Call(matrices(d, square=True), d.pick(3, -2, 0, 1, 6))


@case(FLOATING, "linalg", "matrix_norm")
def _(d, name):
    order = d.pick("nuc", "fro", 1, 2, math.inf, -1, -2, -math.inf)
    return Call(matrices(d, min_side=int("-" in str(order))), keepdims=d.flag(), ord=order)


@case(FLOATING, "linalg", "vector_norm")
def _(d, name):
    order = d.pick(2, 1, math.inf, 0, 3, 0.5, -1, -2, -math.inf)
    x = noise(d, *d.shape(1, min_side=int(order < 0)))
    return Call(x, axis=d.axes(x.ndim), keepdims=d.flag(), ord=order)


@case(ALL, "linalg", "diagonal")
def _(d, name):
    return Call(d.some(2, tame=True), offset=d.integer(-4, 4))


@case(NUMERIC, "linalg", "trace")
def _(d, name):
    return Call(d.some(2, tame=True), offset=d.integer(-2, 2), dtype=d.pick(None, d.dtype))


@case(NUMERIC, "linalg", "outer")
def _(d, name):
    return Call(d.array(d.pick(3, 0), tame=True), d.array(2, d.partner(), tame=True))


@case(NUMERIC, "linalg", "cross")
def _(d, name):
    outer, inner = d.shape(max_dims=2), (3, *d.shape(max_dims=1))
    x1 = d.array(d.narrowed(outer) + inner, tame=True)
    return Call(x1, d.array(outer + inner, d.partner(), tame=True), axis=-len(inner))


def signal(d):
    return noise(d, *d.pick((), (), (0,)), *d.shape(1, 2)), d.pick("backward", "ortho", "forward")


def along_one(d, name):
    x, norm = signal(d)
    axis = d.pick(*[axis for axis in range(-x.ndim, x.ndim) if x.shape[axis]])
    return Call(x, n=d.pick(None, 5, 2, 1, 8), axis=axis, norm=norm)


def along_several(d, name):
    x, norm = signal(d)
    axes = [axis for axis in d.order(x.ndim) if x.shape[axis]][: d.integer(1, 3)]
    s = d.pick(None, [d.pick(3, 2, 6, -1) for _ in axes])
    return Call(x, s=s, axes=axes if s or not x.size or d.flag() else None, norm=norm)


case(COMPLEX, "fft", "fft", "ifft", "irfft", "hfft")(along_one)
case(FLOAT, "fft", "rfft", "ihfft")(along_one)
case(COMPLEX, "fft", "fftn", "ifftn", "irfftn")(along_several)
case(FLOAT, "fft", "rfftn")(along_several)


@case(FLOATING, "fft", "fftshift", "ifftshift")
def _(d, name):
    x = noise(d, *d.shape(1))
    return Call(x, axes=d.pick(None, d.axis(x.ndim), d.order(x.ndim)[:2]))


def invariants(name, result):
    """What a factorization determines: its factors have any phase, and any completion."""
    if name not in ("linalg.eigh", "linalg.qr", "linalg.svd"):
        return result
    if name == "linalg.qr":
        q, r = result
        return [xp.matmul(q, r), xp.matmul(adjoint(q), q), xp.tril(r, k=-1)]
    if name == "linalg.eigh":
        values, left = result
        right = adjoint(left)
    else:
        left, values, right = result
    count = values.shape[-1]
    product = xp.matmul(xp.multiply(left[..., :count], values[..., None, :]), right[..., :count, :])
    return [values, product, xp.matmul(adjoint(left), left), xp.matmul(right, adjoint(right))]


def assert_agree(name, found, expected, call, roundings=200):
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    dtype = call.arrays()[0].dtype
    tolerance = roundings * np.finfo(dtype).eps if dtype.kind in "fc" else 0
    found, expected = invariants(name, found), invariants(name, expected)
    assert_close(found, expected, rtol=tolerance, atol=tolerance, note=call)


def draw_call(data, name, *preferred):
    dtypes, draw = CASES[name]
    return draw(Draw(data, next(dtype for dtype in preferred if dtype in dtypes)), name)


def test_every_function_has_a_case_or_is_in_the_main_namespace():
    names = {f"{x}.{name}" for x in ("fft", "linalg") for name in getattr(xp, x).__all__}
    shared = {f"linalg.{x}" for x in xp.__all__ if getattr(xp.linalg, x, 0) is getattr(xp, x)}
    assert names - CASES.keys() - shared == {"fft.fftfreq", "fft.rfftfreq"}


@pytest.mark.parametrize("name", sorted(CASES))
@seeded
@given(st.data())
def test_results_match_array_api_strict_on_every_dtype(name, data):
    dtypes, draw = CASES[name]
    for dtype in dtypes:
        call = draw(Draw(data, dtype), name)
        assert_agree(name, ours(name, call), reference(name, call), call)


@pytest.mark.parametrize("name", ["fft.fftfreq", "fft.rfftfreq"])
def test_frequencies_match_array_api_strict(name):
    for call in (Call(5, d=0.1, dtype=np.dtype("float64")), Call(4, dtype=np.dtype("float32"))):
        assert_close(ours(name, call), reference(name, call))
    assert ours(name, Call(3)).dtype == xp.float32
    assert ours(name, Call(3, device="CPU:1")).device.endswith("CPU:1")


@pytest.mark.parametrize("name", sorted(CASES))
@few
@given(st.data())
def test_variables_unknown_sizes_and_vectorized_map_give_the_eager_result(name, data):
    call = draw_call(data, name, "float32", "complex64")
    expected, arrays = ours(name, call), call.arrays()
    assert_agree(name, call.run(xp, name, tf.Variable), expected, call)
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in arrays]
    traced = tf.function(lambda *given: call.run_on(name, given), input_signature=specs)
    assert_agree(name, traced(*arrays), expected, call)
    batch = [tf.constant(np.stack([2 * x, x])) for x in arrays]
    mapped = pa.vmap(lambda given: call.run_on(name, given))(batch)
    assert_agree(name, tf.nest.map_structure(lambda y: y[1], mapped), expected, call)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"linalg.matrix_rank"}))
@seeded
@given(st.data())
def test_gradients_match_finite_differences(name, data):
    for dtype in sorted({"float64", "complex128"}.intersection(CASES[name][0])):
        call = draw_call(data, name, dtype)
        # The columns that complete a basis are arbitrary, and TensorFlow has no gradient for them.
        reduced = {"mode": "reduced", "full_matrices": False, "dtype": None, "rtol": None}
        call.kwargs.update({key: reduced[key] for key in call.kwargs.keys() & reduced.keys()})
        check_gradient(name, call)


def check_gradient(name, call):
    rng = np.random.default_rng(0)
    arrays = [x.astype(np.result_type(x, float)) for x in call.arrays()]
    steps = [(rng.normal(size=(*x.shape, 2)) @ [1, 1j * (x.dtype.kind == "c")]) for x in arrays]
    steps = [step if x.dtype.kind == "c" else step.real for x, step in zip(arrays, steps)]
    if name in ("linalg.cholesky", "linalg.eigh", "linalg.eigvalsh"):
        steps = [step + step.conj().mT for step in steps]

    def loss(values):
        total = tf.constant(0, tf.float64)
        for y in tf.nest.flatten(invariants(name, call.run_on(name, values))):
            weights = np.cos(np.arange(y.shape.num_elements())).reshape(y.shape)
            total += tf.reduce_sum((tf.math.real(y) + 2 * tf.math.imag(y)) * weights)
        return total

    gradients = pa.grad(loss)(list(map(tf.constant, arrays)))
    slope = sum(np.vdot(g.numpy(), step).real for g, step in zip(gradients, steps))
    ahead, behind = (
        float(loss([tf.constant(x + size * step) for x, step in zip(arrays, steps)]))
        for size in (1e-7, -1e-7)
    )
    assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-4, abs=1e-5), call


@pytest.mark.parametrize("half", HALF)
def test_16_bit_floats_are_computed_in_float32_and_kept(half):
    wide = xp.asarray([[4.0, 1.0], [1.0, 3.0]])
    narrow, eps = xp.astype(wide, getattr(xp, half)), xp.finfo(getattr(xp, half)).eps
    for name in sorted(CASES.keys() - {"linalg.cross", "linalg.outer"}):
        others = {"linalg.solve": [narrow], "linalg.matrix_power": [-1]}.get(name, [])
        found, expected = (ours(name, Call(x, *others)) for x in (narrow, wide))
        for x, y in zip(tf.nest.flatten(found), tf.nest.flatten(expected)):
            is_kept = y.dtype.is_floating and (name.startswith("linalg") or "shift" in name)
            assert_close(x, tf.cast(y, half) if is_kept else y, rtol=eps, atol=eps, note=name)


def test_a_norm_of_zero_has_a_gradient_of_zero():
    for norm in (xp.linalg.vector_norm, xp.linalg.matrix_norm):
        assert_close(pa.grad(norm)(xp.zeros((2, 2))), np.zeros((2, 2), "f"))


def test_a_singular_matrix_has_a_rank_a_determinant_and_a_pseudo_inverse():
    x = np.float32([[1, 2], [2, 4]])
    for name in ("matrix_rank", "det", "slogdet", "pinv"):
        name = f"linalg.{name}"
        assert_agree(name, ours(name, Call(x)), reference(name, Call(x)), Call(x))
    with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
        xp.linalg.inv(x)
    assert np.isnan(xp.linalg.cholesky(-x)).any()


def test_a_gaussian_process_is_the_same_on_every_framework(framework):
    def evidence(scale, x, y):
        xp = pa.array_namespace(scale)
        kernel = xp.exp(-((x[:, None] - x) ** 2) / scale) + 0.1 * xp.eye(8, dtype=x.dtype)
        root = xp.linalg.cholesky(kernel)
        fit = xp.linalg.vector_norm(xp.linalg.solve(root, y)) ** 2
        return fit / 2 + xp.sum(xp.log(xp.linalg.diagonal(root)))

    x = np.linspace(0, 3, 8, dtype="f")
    scale = pa.convert(np.float32(1), framework)
    value, slope = pa.jit(pa.value_and_grad(evidence), fuse=framework != "torch")(
        scale, x, np.sin(x)
    )
    ends = [evidence(np.float64(1 + step), np.float64(x), np.sin(x)) for step in (1e-6, -1e-6)]
    assert float(value) == pytest.approx(ends[0], 1e-4)
    assert float(slope) == pytest.approx((ends[0] - ends[1]) / 2e-6, 1e-3)


@pytest.mark.parametrize(
    ("name", "call", "error", "message"),
    [
        ("linalg.inv", Call(np.ones((2, 3))), ValueError, r"square matrix .* \(2, 3\)"),
        ("linalg.svd", Call(np.ones(2)), ValueError, r"expected a matrix .* \(2,\)"),
        ("linalg.solve", Call(np.eye(2), np.ones(3)), ValueError, "as many rows"),
        ("linalg.qr", Call(np.eye(2), mode="r"), ValueError, "'reduced' or 'complete'"),
        ("linalg.cross", Call(np.ones(2), np.ones(3)), ValueError, "size 3, found 2 and 3"),
        ("linalg.outer", Call(np.eye(2), np.ones(3)), ValueError, "two vectors"),
        ("linalg.matrix_norm", Call(np.eye(2), ord=3), ValueError, "ord must be 'fro'"),
        ("linalg.vector_norm", Call(np.ones(2), ord="fro"), ValueError, "use matrix_norm"),
        ("linalg.matrix_power", Call(np.eye(2), 0.5), TypeError, "integer"),
        ("fft.fft", Call(np.ones(2), n=0), ValueError, "at least 1 point"),
        ("fft.irfft", Call(np.ones(1)), ValueError, "at least 1 point"),
        ("fft.fft", Call(np.ones(2), norm="both"), ValueError, "norm must be"),
        ("fft.rfft", Call(np.ones(2, complex)), TypeError, "expected real numbers"),
        ("fft.fftn", Call(np.eye(2), s=[2], axes=[0, 1]), ValueError, "differ in length"),
        ("fft.fftfreq", Call(2, dtype=np.dtype(int)), TypeError, "real floating"),
    ],
)
def test_bad_input_is_refused(name, call, error, message):
    with pytest.raises(error, match=message):
        ours(name, call)
