"""Derivatives, of loops too, agree with JAX's own on the same function with Python's loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from support import host, plain

import polyarray as pa
from polyarray import nest

RNG = np.random.default_rng(0)
W, XS = RNG.normal(0, 0.5, (2, 2)).astype("f"), RNG.normal(0, 1, (4, 2)).astype("f")
BATCH = np.stack([XS, -XS, XS * 2])


def close(found, expected):
    nest.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-4),
        host(found),
        host(expected),
    )


def python_scan(fn, carry, xs, reverse=False):
    ys = {}
    for t in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[t] = fn(carry, xs[t])
    return carry, jnp.stack([ys[t] for t in sorted(ys)])


def python_cond(pred, if_true, if_false, *args):
    return (if_true if pred else if_false)(*args)


def recurrent(w, xs, scan=pa.scan, cond=pa.cond):
    """Closes over `w`, at one and at two removes, and branches where the other side is NaN."""
    xp = pa.array_namespace(w)

    def step(h, x):
        gate = cond(x[0] > 0, lambda v: xp.sqrt(v * w[0, 0] ** 2), lambda v: xp.sin(v), x[0])
        h = xp.tanh(xp.matmul(h, w) + x * gate)
        return h, xp.sum(h * h)

    h, ys = scan(step, xs[0], xs, reverse=True)
    return xp.sum(h) + xp.sum(ys * xs[:, 1])


def reference(w, xs):
    return recurrent(w, xs, python_scan, python_cond)


def by_row(fn):
    return lambda w, batch: nest.stack([fn(w, xs) for xs in batch])


def summed(fn):
    return lambda w, x: pa.array_namespace(x).sum(fn(w, x) ** 2)


PROGRAMS = {
    "grad": (pa.grad(recurrent, argnums=(0, 1)), jax.grad(reference, (0, 1)), XS),
    "vmap of grad": (pa.vmap(pa.grad(recurrent), (None, 0)), by_row(jax.grad(reference)), BATCH),
    "grad of vmap": (
        pa.grad(summed(pa.vmap(recurrent, (None, 0)))),
        jax.grad(summed(by_row(reference))),
        BATCH,
    ),
    "second order": (
        pa.grad(summed(pa.grad(recurrent))),
        jax.grad(summed(jax.grad(reference))),
        XS,
    ),
    "jvp": (
        lambda w, xs: pa.jvp(recurrent, (w, xs), (w, None)),
        lambda w, xs: jax.jvp(lambda v: reference(v, xs), (w,), (w,)),
        XS,
    ),
    "hessian": (pa.jacobian(pa.jacobian(recurrent)), jax.jacrev(jax.jacrev(reference)), XS),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_loops_compose_with_every_transform(framework, name, compiled):
    ours, theirs, xs = PROGRAMS[name]
    found = (pa.jit(ours) if compiled else ours)(*pa.convert((W, xs), framework))
    close(found, theirs(jnp.asarray(W), jnp.asarray(xs)))


def test_a_traced_gradient_serves_every_length(framework):
    schemas = pa.VariableSchema([2, 2], "float32"), pa.VariableSchema([pa.TIMESTEPS, 2], "float32")

    def fn(w, xs):
        xp = pa.array_namespace(xs)
        return xp.sum(pa.scan(lambda h, x: (xp.tanh(xp.matmul(h, w) + x), h), w[0], xs)[1])

    traced = pa.trace(pa.grad(fn), *schemas, backend=framework)
    for xs in (XS, XS[:2]):
        close(traced(W, xs), jax.grad(fn)(jnp.asarray(W), jnp.asarray(xs)))


def native_gradient(framework, fn, w):
    if framework == "jax":
        return jax.grad(fn)(w)
    if framework == "torch":
        return torch.autograd.grad(fn(w.requires_grad_()), w)[0]
    with tf.GradientTape() as tape:
        tape.watch(w)
        value = fn(w)
    return tape.gradient(value, w)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_frameworks_own_autodiff_passes_through_loops(framework, compiled):
    fn = pa.jit(recurrent, history=True) if compiled else recurrent
    w, xs = pa.convert((W, XS), framework)
    found = native_gradient(framework, lambda own: fn(own, xs), w)
    close(found, jax.grad(reference)(jnp.asarray(W), jnp.asarray(XS)))


def test_no_backend_unrolls_a_loop(framework):
    calls = []

    def fn(w, xs):
        def step(h, x):
            calls.append(1)
            return h * w + x, None

        return pa.scan(step, 0.0, xs)[0]

    w, xs = pa.convert((np.float32(1), np.ones(500, np.float32)), framework)
    assert plain(pa.jit(pa.value_and_grad(fn))(w, xs)) == (500, 499 * 250)
    assert len(calls) <= 2


def doubled(x):
    return pa.while_loop(lambda v: v < 10, lambda v: v * 2, x)


@pytest.mark.parametrize("wrap", [lambda fn: fn, pa.jit])
def test_a_gradient_through_while_loop_points_to_scan(framework, wrap):
    x = pa.convert(np.float32(3), framework)
    for fn in (doubled, lambda v: pa.scan(lambda c, _: (doubled(c), None), v, length=2)[0]):
        with pytest.raises(pa.BackendError, match=r"use pa\.scan"):
            wrap(pa.grad(fn))(x)
    beside = pa.grad(lambda v: (v * pa.stop_gradient(doubled(v)), doubled(v)), has_aux=True)
    assert plain(wrap(beside)(x)) == (12, 12)


@pytest.mark.parametrize("wrap", [lambda fn: fn, pa.jit])
def test_an_auxiliary_result_puts_no_nan_in_the_gradient(framework, wrap):
    fn = pa.grad(lambda x: (x * 2, pa.array_namespace(x).sqrt(x)), has_aux=True)
    assert plain(wrap(fn)(pa.convert(np.float32(0), framework))) == (2, 0)


@pytest.mark.parametrize(
    "transform", [pa.jit, pa.vmap, lambda fn: lambda x: pa.jit(pa.grad(fn))(x)]
)
def test_a_python_if_on_a_traced_value_is_one_error(framework, transform):
    def fn(x):
        total = pa.array_namespace(x).sum(x)
        return total if total > 0 else -total

    with pytest.raises(pa.BackendError, match=r"pa\.cond or xp\.where"):
        transform(fn)(pa.convert(XS, framework))


class Pair(pa.Module):
    def __init__(self, backend):
        self.w = self.tied = pa.variable([1.0, 2.0], backend=backend)
        self.frozen = pa.variable(3.0, trainable=False, backend=backend)

    def __call__(self, x):
        return self.w.value * self.tied.value * self.frozen.value * x


@pytest.mark.parametrize("compiled", [False, True])
def test_stop_gradient_holds_under_every_autodiff(framework, compiled):
    def fn(x):
        return pa.scan(lambda c, _: (c * pa.stop_gradient({"x": x})["x"], None), x, length=2)[0]

    fn = pa.jit(fn, history=True) if compiled else fn
    x = pa.convert(np.float32(3), framework)
    assert plain(pa.grad(fn)(x)) == plain(native_gradient(framework, fn, x)) == 9


def test_a_stopped_module_keeps_its_values_and_its_ties(framework):
    model = Pair(framework)
    target = pa.stop_gradient(model)
    model.w.assign([0, 0])
    assert (plain(target.w.value), target.w is target.tied) == ([1, 2], True)


def test_a_stopped_integer_variable_is_apart_from_its_source(framework):
    steps = pa.variable(np.int32(1), backend=framework)
    stopped = pa.stop_gradient(steps)
    compiled = pa.jit(lambda x: x + pa.stop_gradient(steps).value, fuse=False)
    zero = pa.convert(np.int32(0), framework)
    assert plain(compiled(zero)) == 1
    steps.assign(2)
    assert (plain(stopped.value), plain(compiled(zero))) == (1, 2)
    stopped.assign(3)
    assert plain(steps.value) == 2


def test_argnums_picks_arguments_and_follows_ties(framework):
    model, x = Pair(framework), pa.convert(np.float32(2), framework)

    def fn(scale, own, w, x):
        return scale * pa.array_namespace(x).sum(own(x) + w.value)

    for_x, for_w = pa.grad(fn, argnums=[-1, np.int64(2)])(1, model, model.w, x)
    assert (plain(for_x), plain(for_w.value)) == (15, [13, 25])
    with pytest.raises(pa.BackendError, match="argnums has 4, but there are 4"):
        pa.grad(fn, argnums=4)(1, model, model.w, x)


def test_nothing_to_differentiate_warns(framework):
    frozen = pa.variable(2.0, trainable=False, backend=framework)
    with pytest.warns(UserWarning, match="nothing to differentiate"):
        assert plain(pa.grad(lambda v: v.value**2)(frozen).value) == 0


@pytest.mark.parametrize("wrap", [lambda fn: fn, pa.jit])
def test_vjp_jvp_and_jacobian_take_and_give_nests(framework, wrap):
    def fn(model, x):
        return {"y": model(x), "n": x > 0, "k": 5}

    def derivatives(model, x):
        _, pullback = pa.vjp(fn, model, x)
        moved = pa.jvp(fn, (model, x), (None, 1.0))[1]
        return (
            pullback({"y": np.float32([1, 10]), "n": None, "k": None}),
            moved,
            pa.jacobian(fn)(model, x),
        )

    (for_model, for_x), moved, blocks = wrap(derivatives)(Pair(framework), np.float32(2))
    assert plain([for_model.w.value, for_model.frozen.value, for_x]) == [[12, 240], 0, 123]
    assert plain(moved) == {"y": [3, 12], "n": False, "k": 0}
    assert plain([blocks["y"].w.value, blocks["y"].frozen.value]) == [[[12, 0], [0, 24]], [0, 0]]


def test_the_hessian_of_a_module_is_a_module_of_modules(framework):
    hessian = pa.jacobian(pa.jacobian(lambda m: pa.array_namespace(m).sum(m(1.0))))(Pair(framework))
    assert plain(hessian.w.w.value) == [[6, 0], [0, 6]]


def test_jvp_of_a_complex_function_is_its_slope(framework):
    z = pa.convert(np.complex64(1 + 2j), framework)
    assert plain(pa.jvp(lambda v: v * v, (z,), (1j,))[1]) == 2 * (1 + 2j) * 1j


def test_tangents_that_do_not_fit_are_refused(framework):
    x = pa.convert(XS[0], framework)
    with pytest.raises(pa.NestError, match=r"at a: the shape is \(3,\) in the cotangents"):
        pa.vjp(lambda v: {"a": v}, x)[1]({"a": np.ones(3)})
    with pytest.raises(pa.NestError, match="tangents has length 2, but args has length 1"):
        pa.jvp(abs, (x,), (x, x))
    with pytest.raises(pa.NestError, match="must be a tuple"):
        pa.jvp(abs, x, x)


def test_torch_keeps_a_custom_gradient_and_its_own_noise_in_a_compiled_scan():
    class Through(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x.round())
        setup_context = staticmethod(lambda context, inputs, output: None)
        backward = staticmethod(lambda context, cotangent: cotangent * 2)

    def rounded(x):
        return pa.scan(lambda c, _: (Through.apply(c), None), x, length=3)[0]

    def dropped(x):
        return pa.scan(lambda c, _: (torch.dropout(c, 0.5, True), None), x, length=1)[0].sum()

    assert pa.jit(pa.grad(rounded))(torch.tensor(0.3)) == 8
    x = torch.arange(1.0, 65.0)
    value, gradient = pa.jit(pa.value_and_grad(dropped))(x)
    assert value == (gradient * x).sum()


def test_an_unused_result_of_a_loop_puts_no_nan_in_the_gradient(framework):
    def fn(w, xs):
        xp = pa.array_namespace(w)

        def step(c, x):
            kept, logged = pa.cond(x >= 0, lambda: (w * x, xp.log(w * x)), lambda: (w, w))
            return (c[0] + kept, c[1] + logged), xp.sqrt(w * x)

        (total, logs), roots = pa.scan(step, (0.0, 0.0), xs)
        return total, (logs, roots)

    w, xs = pa.convert([np.float32(1), np.float32([1, 0, 3])], framework)
    assert plain(pa.jit(pa.grad(fn, has_aux=True))(w, xs)[0]) == 4


def test_a_cotangent_of_none_puts_no_nan_in_the_gradient(framework):
    _, pullback = pa.vjp(lambda x: (x * 2, x**0.5), pa.convert(np.float32(0), framework))
    assert plain([pullback((1.0, None)), pullback((None, 1.0))]) == [(2,), (np.inf,)]


def test_a_stopped_while_loop_may_be_inside_a_differentiated_branch(framework):
    def fn(a, x):
        return pa.cond(x > 0, lambda: a * pa.stop_gradient(doubled(x)), lambda: a)

    assert plain(pa.jit(pa.grad(fn))(*pa.convert([np.float32(1), np.float32(3)], framework))) == 12


def test_tensorflow_refuses_a_gradient_after_a_variable_of_the_loop_changed():
    w = pa.variable(2.0, backend="tf")
    squared = pa.jit(lambda x: pa.scan(lambda c, _: (c * w.value, None), x, length=2)[0])
    _, pullback = pa.vjp(squared, tf.ones(()))
    assert plain(pullback(1.0)) == (4,)
    w.assign(5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="a variable changed"):
        pullback(1.0)


def test_tensorflow_runs_a_python_callback_once_for_each_step():
    def fn(w):
        def step(total, _):
            noise = tf.numpy_function(lambda: np.float32(RNG.random()), [], tf.float32)
            return total + w * tf.ensure_shape(noise, ()), None

        return pa.scan(step, 0.0, length=3)[0]

    close(*pa.jit(pa.value_and_grad(fn))(tf.ones(())))


def test_torch_records_loops_in_inference_mode_and_under_autocast():
    def exact(xs):
        def step(h, x):
            with torch.autocast("cpu", enabled=False):
                return h @ w + x, None

        return pa.scan(step, xs[0], xs)[0]

    w, batch = torch.tensor(W), torch.tensor(BATCH)
    expected = pa.vmap(exact)(batch), pa.grad(recurrent)(w, batch[0])
    with torch.inference_mode():
        close((pa.jit(pa.vmap(exact))(batch), pa.jit(pa.grad(recurrent))(w, batch[0])), expected)
    with torch.autocast("cpu"):
        close(pa.jit(pa.vmap(exact))(batch), expected[0])


def test_backward_flows_through_a_derivative_that_is_compiled_with_history():
    w = torch.tensor(1.0, requires_grad=True)
    pa.jit(pa.grad(lambda x: w * x * x), history=True)(torch.tensor(3.0)).backward()
    assert w.grad == 6


def test_a_map_of_one_row_keeps_the_gradient_of_a_loop(framework):
    def total(x):
        cubes = pa.vmap(lambda xs: pa.scan(lambda c, x: (c, x * x * x), 0.0, xs)[1])(x[None])
        return pa.array_namespace(x).sum(cubes)

    x = pa.convert(np.float32([1, 2]), framework)
    assert plain([pa.grad(total)(x), pa.jit(pa.grad(total))(x)]) == [[3, 12]] * 2
