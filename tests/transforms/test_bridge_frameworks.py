import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import FRAMEWORKS, host, native_jit, plain

import polyarray as pa
from polyarray import nest

PAIRS = list(itertools.permutations(FRAMEWORKS, 2))
W, X, IDS = np.float32([[1, 2, 3], [4, 5, 6]]) / 9, np.float32([0.5, -1]), np.int32([2, 0])


def model(tree, power):
    xp = pa.array_namespace(tree)
    y = xp.tanh(xp.matmul(tree["x"], tree["w"])) ** power
    return {"y": y, "picked": (xp.take(y, tree["ids"]), xp.argmax(y)), "label": tree["label"]}


def loss_through(fn):
    def loss(w, x):
        out = fn({"w": w, "x": x, "ids": IDS, "label": "a"}, power=2)
        xp = pa.array_namespace(out)
        assert out["label"] == "a"
        return xp.sum(out["y"]) + 3 * xp.sum(out["picked"][0])

    return loss


def own_gradient(caller, loss):
    """Differentiate with the framework's own autodiff."""

    def gradient(w, x):
        if caller == "jax":
            return jax.grad(loss)(w, x)
        if caller == "torch":
            w = w.clone().requires_grad_()
            loss(w, x).backward()
            return w.grad
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(w)
            value = loss(w, x)
        return tape.gradient(value, w)

    return gradient


@pytest.mark.parametrize(("caller", "home"), PAIRS)
def test_gradients_match_those_of_the_home_framework(caller, home):
    at_home = loss_through(lambda tree, power: model(pa.convert(tree, home), power))
    value, expected = host(pa.value_and_grad(at_home)(*pa.convert([W, X], home)))
    loss = loss_through(pa.bridge(model, home))
    ways = [own_gradient(caller, loss), pa.grad(loss)]
    values = [loss]
    if caller != "torch":
        ways += [
            native_jit(caller, ways[0]),
            own_gradient(caller, native_jit(caller, loss)),
            pa.jit(ways[1]),
        ]
        values.append(native_jit(caller, loss))
    for fn, wanted in [(way, expected) for way in ways] + [(fn, value) for fn in values]:
        found = fn(*pa.convert([W, X], caller))
        assert pa.backend_of(found).name == caller
        np.testing.assert_allclose(host(found), wanted, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("caller", "home"), PAIRS)
def test_a_second_derivative_is_an_error(caller, home):
    square = pa.bridge(lambda x: x * x, home)
    with pytest.raises(pa.BackendError, match="only first-order"):
        pa.grad(pa.grad(lambda x: square(x) + x**3))(pa.convert(np.float32(2), caller))


@pytest.mark.parametrize(("caller", "home"), PAIRS)
def test_complex_gradients_cross(caller, home):
    turn = pa.bridge(lambda z: z * (1 + 2j), home)
    gradient = pa.grad(lambda z: pa.array_namespace(z).real(turn(z)))
    assert plain(gradient(pa.convert(np.complex64(1j), caller))) == pytest.approx(1 - 2j)


def test_forward_mode_and_torch_compilation_are_errors():
    with pytest.raises(pa.BackendError, match="only first-order"):
        torch.func.jvp(pa.bridge(jnp.sin, "jax"), (torch.ones(1),), (torch.ones(1),))
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(pa.bridge(torch.sin, "torch"), (1.0,), (1.0,))
    with pytest.raises(pa.BackendError, match="outside pa.jit"):
        pa.jit(pa.bridge(jnp.sin, "jax"))(torch.ones(1))


def test_a_numpy_function_gives_values_but_no_gradient(framework):
    def median(x):
        return np.median(x) if x.any() else x[0]

    fn, x = pa.bridge(median, "numpy"), pa.convert(np.float32([3, 1, 2]), framework)
    for wrap in [lambda fn: fn] + [pa.jit] * (framework != "torch"):
        assert plain(wrap(fn)(x)) == 2
        with pytest.raises(pa.BackendError, match="no gradient can pass"):
            wrap(pa.grad(fn))(x)


def test_a_trace_finds_shapes_without_touching_the_functions_state():
    norm = torch.nn.BatchNorm1d(2)
    jax.block_until_ready(jax.jit(pa.bridge(norm, "torch"))(jnp.ones((3, 2))))
    assert norm.num_batches_tracked == 1


def test_a_random_function_keeps_its_noise_or_is_refused():
    noisy = pa.bridge(lambda x: x * torch.rand_like(x), "torch")
    fn = jax.value_and_grad(lambda x: noisy(x).sum())
    value, gradient = fn(jnp.ones(50))
    assert float(gradient.sum()) == pytest.approx(float(value), rel=1e-5)
    with pytest.raises(Exception, match="must be deterministic"):
        jax.block_until_ready(jax.jit(fn)(jnp.ones(50)))


def test_jax_maps_over_a_bridged_function():
    jacobian = jax.jacrev(pa.bridge(torch.square, "torch"))(jnp.array([1.0, 2.0]))
    assert jacobian.tolist() == [[2, 0], [0, 4]]


def test_an_unknown_batch_size_passes_through():
    import tensorflow as tf

    rows = pa.bridge(lambda x: (x.sum(1), x.sum(0)), "jax")
    fn = tf.function(rows, input_signature=[tf.TensorSpec([None, 2])])
    assert [x.shape.as_list() for x in fn.get_concrete_function().outputs] == [[None], [2]]
    assert nest.map(len, fn(tf.ones((5, 2)))) == (5, 2)


@pytest.mark.parametrize("size", [3, pa.BATCH])
def test_jax_refuses_to_trace_a_bridge(size):
    with pytest.raises(pa.BackendError, match=r"use pa\.jit"):
        pa.trace(pa.bridge(torch.sin, "torch"), pa.VariableSchema([size], "float32"), backend="jax")


def test_a_result_can_be_written():
    result = pa.bridge(lambda x: x + 1, "jax")(np.float32([1]))
    result += 1
    assert result.tolist() == [3]


def test_a_closed_over_parameter_gets_its_gradient_or_an_error():
    import tensorflow as tf

    w, x = pa.variable(3.0, backend="torch"), torch.tensor(2.0)
    pa.bridge(lambda x: x * pa.convert(w.value, "jax") ** 2, "jax")(x).backward()
    assert w.value.grad == 12
    bare = w.value
    result = pa.bridge(lambda x: x * pa.convert(bare, "jax"), "jax")(x)
    with pytest.raises(pa.BackendError, match="closes over bare, which would get no gradient"):
        result.backward()
    w = pa.variable(3.0, backend="tensorflow")
    with tf.GradientTape() as tape:
        result = pa.bridge(lambda x: x * pa.convert(w.value, "jax"), "jax")(tf.constant(2.0))
    assert tape.gradient(result, w.value) == 2
