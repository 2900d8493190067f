"""In a TensorFlow graph, a large softmax takes a branch that a small one does not."""

import numpy as np
import pytest
import tensorflow as tf

import polyarray as pa
from polyarray import ops

LOGITS, WEIGHTS = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
MASKED = LOGITS.copy()
MASKED[3], MASKED[5, :9] = -np.inf, -np.inf


def score(x):
    xp = pa.array_namespace(x)
    return xp.sum(ops.softmax(x) * xp.asarray(WEIGHTS))


def curvature(x):
    return pa.grad(lambda x: pa.array_namespace(x).sum(pa.grad(score)(x) ** 2))(x)


def both(x):
    return pa.array_namespace(x).stack([x, 2 * x])


def summed(x):
    return pa.scan(lambda total, row: (total + score(row), ()), score(x), both(x))[0]


WAYS = {
    "value": pa.jit(ops.softmax),
    "gradient inside": pa.jit(pa.grad(score)),
    "gradient outside": pa.grad(pa.jit(score)),
    "second derivative": pa.jit(curvature),
    "forward mode": pa.jit(lambda x: pa.jvp(ops.softmax, (x,), (ops.relu(x),))[1]),
    "jacobian": pa.jit(pa.jacobian(lambda x: ops.softmax(x)[2:6, 10])),
    "vmap": pa.jit(lambda x: pa.vmap(pa.grad(score))(both(x))),
    "scan": pa.jit(pa.grad(summed)),
    "jacobian of a scan": pa.jit(pa.jacobian(lambda x: both(summed(x)))),
    "remat": pa.jit(pa.grad(pa.remat(score))),
}


@pytest.mark.parametrize("way", WAYS)
def test_it_equals_jaxs_under_every_transform(way):
    for logits in (LOGITS, MASKED):
        found, expected = [WAYS[way](pa.convert(logits, name)) for name in ("tf", "jax")]
        np.testing.assert_allclose(found, expected, atol=1e-5, equal_nan=False)


def test_a_nan_spoils_only_its_own_row():
    logits = MASKED.copy()
    logits[7, 100] = np.nan
    found = WAYS["value"](tf.constant(logits))
    np.testing.assert_allclose(found, ops.softmax(logits), atol=1e-6)


def test_tensorflows_own_transforms_take_it():
    x, compiled = tf.constant(MASKED), tf.function(score)
    with tf.autodiff.ForwardAccumulator(x, tf.constant(WEIGHTS)) as forward:
        value = compiled(x)
    expected = np.sum(WAYS["gradient inside"](x) * WEIGHTS)
    np.testing.assert_allclose(forward.jvp(value), expected, rtol=1e-4)
    mapped = tf.function(lambda xs: tf.vectorized_map(ops.softmax, xs))
    np.testing.assert_allclose(mapped(both(x))[0], ops.softmax(MASKED), atol=1e-6)

    @tf.function
    def through_a_map(xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            total = tf.reduce_sum(tf.vectorized_map(score, xs))
        return tape.gradient(total, xs)

    np.testing.assert_allclose(through_a_map(both(x))[0], WAYS["gradient inside"](x), atol=1e-5)


@pytest.mark.parametrize("is_native", [False, True])
def test_an_exported_one_keeps_its_gradient(tmp_path, is_native):
    x, compiled, root = tf.constant(MASKED), pa.jit(score), tf.Module()
    compiled(x)
    if is_native:
        root.__call__ = tf.function(score, [tf.TensorSpec([256, 256])])
        tf.saved_model.save(root, str(tmp_path / "m"))
    else:
        pa.export(compiled, tmp_path / "m", pa.VariableSchema([256, 256], "float32"), backend="tf")
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = tf.saved_model.load(tmp_path / "m")(x)
    np.testing.assert_allclose(tape.gradient(value, x), WAYS["gradient inside"](x), atol=1e-5)
