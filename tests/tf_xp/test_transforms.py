"""Every function with variables, 16-bit floats, tracing, vectorizing and gradients."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings, strategies as st
from tf_xp.comparing import ALL, HALF, assert_close, ours, seeded
from tf_xp.drawing import CASES, Draw

from polyarray_tf import xp

few = settings(seeded, max_examples=seeded.max_examples // 2 + 1)

FLOAT_FUNCTIONS = sorted(name for name, (dtypes, _) in CASES.items() if "float32" in dtypes)
DATA_DEPENDENT = {"nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"}
# TensorFlow can't vectorize Bitcast and NextAfter, so it runs those two operations in a loop.
LOOPED = {"argsort", "copysign", "nextafter", "searchsorted", "signbit", "sort"}


def draw_call(data, name, preferred="float32"):
    dtypes, draw = CASES[name]
    return draw(Draw(data, preferred if preferred in dtypes else dtypes[-1]), name)


def redrawn(call, name):
    """The call's arrays, with floats made distinct and put where every function is smooth."""
    rng = np.random.default_rng(0)

    def fresh(x):
        if x.dtype.kind not in "fc":
            return x
        real, imag = rng.uniform(0.2, 0.8, (2, *x.shape))
        real = real + (name == "acosh")
        return np.asarray(real + 1j * imag if x.dtype.kind == "c" else real)

    return [fresh(x) for x in call.arrays()]


def trace(call, name, unknown):
    """Trace with the first `unknown` sizes of each array unknown, and run."""
    arrays = call.arrays()
    specs = [
        tf.TensorSpec([None if i < unknown else n for i, n in enumerate(x.shape)], x.dtype)
        for x in arrays
    ]
    if name == "unstack":  # The number of results has to be known.
        shape = list(specs[0].shape)
        shape[call.kwargs["axis"]] = arrays[0].shape[call.kwargs["axis"]]
        specs = [tf.TensorSpec(shape, specs[0].dtype)]
    function = tf.function(lambda *tensors: call.run_on(name, tensors), autograph=False)
    concrete = function.get_concrete_function(*specs)
    assert all(x.shape.rank is not None for x in concrete.outputs), call
    return concrete(*map(tf.constant, arrays))


@pytest.mark.parametrize("name", sorted(CASES))
@few
@given(st.data())
def test_variables_and_unknown_sizes_give_the_eager_result(name, data):
    call = draw_call(data, name)
    expected = ours(name, call)
    assert_close(call.run(xp, name, tf.Variable), expected, note=call)
    unknown = data.draw(st.sampled_from([1, 9]))
    assert_close(trace(call, name, unknown), expected, atol=1e-6, note=call)


@pytest.mark.parametrize("name", sorted(CASES.keys() - DATA_DEPENDENT))
@few
@given(st.data())
def test_vectorized_map_equals_a_loop(name, data):
    call = draw_call(data, name)
    call.kwargs.pop("dtype", None)
    arrays = call.arrays()
    # Counts of repeats set the result's shape, so they can't vary across a batch.
    mapped, fixed = (arrays[:1], arrays[1:]) if name == "repeat" else (arrays, [])
    batch = [tf.constant(np.stack([x, np.flip(x)])) for x in mapped or [np.zeros(1)]]

    def run(tensors):
        return call.run_on(name, [*tensors, *map(tf.constant, fixed)])

    function = tf.function(
        lambda batch: tf.vectorized_map(run, batch, fallback_to_while_loop=name in LOOPED),
        autograph=False,
    )
    rows = [run([x[i] for x in batch]) for i in range(2)]
    expected = tf.nest.map_structure(lambda *row: tf.stack(row), *rows)
    assert_close(function(batch), expected, atol=1e-6, note=call)


@pytest.mark.parametrize("name", sorted(set(FLOAT_FUNCTIONS) - {"astype", "nextafter"}))
@few
@given(st.data())
def test_gradients_are_tensors_that_match_finite_differences(name, data):
    for dtype in sorted({"float64", "complex128"}.intersection(CASES[name][0])):
        check_gradient(name, draw_call(data, name, dtype))


def check_gradient(name, call):
    call.kwargs.pop("dtype", None)
    arrays = redrawn(call, name)
    free = [i for i, x in enumerate(arrays) if x.dtype.kind in "fc"]

    def loss(values):
        inputs = dict(enumerate(map(tf.constant, arrays))) | dict(zip(free, values))
        total = tf.constant(0, tf.float64)
        for y in tf.nest.flatten(call.run_on(name, inputs.values())):
            if y.dtype.is_floating or y.dtype.is_complex:
                weights = np.cos(np.arange(y.shape.num_elements())).reshape(y.shape)
                total += tf.reduce_sum((tf.math.real(y) + 2 * tf.math.imag(y)) * weights)
        return total

    variables = [tf.Variable(arrays[i]) for i in free]
    with tf.GradientTape() as tape:
        value = loss(variables)
    gradients = tape.gradient(value, variables, unconnected_gradients="zero") if free else []
    assert all(isinstance(g, tf.Tensor) for g in gradients), call
    steps = [1e-7 * np.sin(50 * arrays[i].real) * arrays[i] for i in free]
    ahead, behind = (
        float(loss([tf.constant(arrays[i] + sign * step) for i, step in zip(free, steps)]))
        for sign in (1, -1)
    )
    slope = sum(np.vdot(g.numpy(), step).real for g, step in zip(gradients, steps))
    if np.isfinite(ahead):
        assert slope == pytest.approx((ahead - behind) / 2, rel=1e-4, abs=1e-12), call


@pytest.mark.parametrize("name", sorted(set(FLOAT_FUNCTIONS) - {"astype", "nextafter"}))
@few
@given(st.data())
def test_16_bit_floats_keep_their_dtype_and_match_float32(name, data):
    call = draw_call(data, name)
    call.kwargs.pop("dtype", None)
    for half in map(tf.as_dtype, HALF):
        narrow, wide = [], []
        for x in redrawn(call, name):
            is_float = x.dtype.kind in "fc"
            # Sixteenths are exact in both dtypes.
            x = tf.constant(np.float32(np.round(x.real * 16) / 16) if is_float else x)
            narrow.append(tf.cast(x, half) if is_float else x)
            wide.append(x)
        if name == "full_like":
            call.args = (call.args[0], 1.5)
        expected = tf.nest.map_structure(
            lambda y, half=half: tf.cast(y, half) if y.dtype.is_floating else y,
            call.run_on(name, wide),
        )
        eps = xp.finfo(half).eps
        assert_close(call.run_on(name, narrow), expected, rtol=4 * eps, atol=eps, note=call)


@pytest.mark.parametrize("name", ALL + HALF)
def test_rearranging_works_on_every_dtype_with_an_unknown_batch(name):
    dtype = getattr(xp, name)

    def rearrange(x, indices):
        stacked = xp.stack([x, xp.ones_like(x), xp.zeros_like(x)], axis=1)
        joined = xp.concat(xp.unstack(stacked, axis=1))
        picked = xp.take(xp.asarray(joined), indices, axis=0)
        return xp.astype(xp.reshape(xp.moveaxis(picked, 0, 1), (-1,)), xp.complex64)

    arguments = xp.asarray([[1, 0], [0, 1]], dtype=dtype), xp.asarray([1, 2, -1])
    signature = [tf.TensorSpec([None, 2], dtype), tf.TensorSpec([None], tf.int64)]
    for function in (rearrange, tf.function(rearrange, input_signature=signature)):
        assert_close(function(*arguments), np.complex64([0, 1, 0, 1, 1, 0]))


def test_an_unknown_size_can_be_used_to_create_arrays():
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def create(x):
        n = tf.shape(x)[0]
        return xp.arange(n), xp.arange(n, 1), xp.ones((n, 2)), xp.eye(n), xp.asarray([n, 7])

    expected = np.arange(3), np.arange(0), np.ones((3, 2), "f"), np.eye(3, dtype="f")
    assert_close(create(tf.zeros((3, 2))), (*expected, np.int32([3, 7])))


def test_known_sizes_stay_known_beside_an_unknown_batch():
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, [None, 3])
        results = [
            xp.sort(x),
            xp.tril(x),
            xp.roll(x, 1),
            xp.full_like(x, 2),
            xp.broadcast_arrays(x, xp.ones(3))[1],
            xp.take_along_axis(x, xp.argsort(x)),
            xp.searchsorted(xp.ones(2), x),
            xp.repeat(x[:, :1], 3, axis=1),
            xp.cumulative_sum(x[:, :2], axis=1, include_initial=True),
        ]
    assert [y.shape.as_list() for y in results] == [[None, 3]] * len(results)


def test_autograph_leaves_the_functions_alone():
    def function(x):
        return xp.bitwise_and(x, x)

    with pytest.raises(TypeError, match="bitwise_and doesn't take float32") as caught:
        tf.function(function)(tf.constant(1.0))
    # AutoGraph's traceback puts a star after each function that it rewrote.
    assert str(caught.value).count("  *\n") == 1


@pytest.mark.xfail(
    strict=True,
    raises=tf.errors.UnimplementedError,
    reason="vectorized_map tiles a result that is the same for every row, and Tile lacks uint16",
)
def test_vectorized_map_returns_a_constant_uint16():
    result = tf.vectorized_map(lambda x: xp.ones_like(x, dtype=xp.uint16), tf.zeros((2, 3)))
    assert_close(result, np.ones((2, 3), np.uint16))


def test_a_typical_loss_compiles_with_xla():
    def loss(x, labels):
        logits = xp.matmul(xp.tanh(x), xp.matrix_transpose(x))
        picked = xp.take_along_axis(logits, xp.expand_dims(labels, axis=1))
        return xp.mean(picked) + xp.std(xp.sort(xp.clip(logits, 0, 1)))

    arguments = xp.reshape(xp.linspace(-1, 1, 6), (3, 2)), xp.asarray([0, -1, 1])
    assert_close(tf.function(loss, jit_compile=True)(*arguments), loss(*arguments), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: xp.logaddexp(x[0], x[1]), [1.0, 1.0], [0.5, 0.5]),
        (lambda x: xp.remainder(x, 2), [0.0, -4.0], [1, 1]),
        (lambda x: xp.hypot(x[0], x[1]), [0.0, 0.0], [0, 0]),
        (lambda x: xp.std(x), [1.0, 1.0], [0, 0]),
        (lambda x: xp.sum(x) + xp.sum(xp.repeat(xp.ones((4, 1, 0)) * x, 0, axis=0)), [1.0], [1]),
        (lambda x: xp.imag(xp.cumulative_prod(xp.multiply(x, 1j)))[2], [1.0, 2, 3], [-6, -3, -2]),
        (lambda x: xp.clip(x, 0, 1), [0.0, 2.0], [1, 0]),
        (lambda x: xp.asarray([[x[0], 1], [x[0], x[1]]]), [1.0, 2.0], [2, 1]),
        (lambda x: xp.real(xp.astype(xp.astype(x, xp.float64), xp.complex64)), [1.0], [1]),
    ],
)
def test_gradients_hold_at_ties_and_through_conversions(function, at, expected):
    x = tf.Variable(at)
    with tf.GradientTape() as tape:
        y = function(x)
    assert tape.gradient(y, x).numpy().tolist() == expected
