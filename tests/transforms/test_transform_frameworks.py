"""Gradients and compilation, which NumPy lacks."""

import copy
import functools
import gc
import itertools
import sys
import weakref

import numpy as np
import pytest
from support import FRAMEWORKS, f32, host, plain

import polyarray as pa
from polyarray import nest


class Pendulum(pa.Object):
    def __init__(self, mass=1.0, length=2.0, substeps=3):
        pass

    def speed(self, angle):
        xp, speed = pa.array_namespace(angle), 0
        for _ in range(self.substeps):
            speed = speed + xp.sin(angle) / (self.mass * self.length)
        return speed


class Model(pa.Module):
    def __init__(self, backend):
        self.w = pa.variable([1.0, 2.0], backend=backend)
        self.table = pa.convert(np.float32([3, 4]), backend)
        self.steps = pa.variable(5, dtype="int32", backend=backend)


def total(x):
    return pa.array_namespace(x).sum(x)


def test_an_object_is_differentiated_by_its_mass_with_no_retrace(framework):
    traces = []
    gradient = pa.jit(pa.grad(lambda pendulum, angle: traces.append(1) or pendulum.speed(angle)))
    angle = pa.convert(np.float32(0.5), framework)
    for mass in (1.0, 2.0, np.float64(4)):
        found = gradient(Pendulum(mass), angle)
        assert host(found.mass) == pytest.approx(-1.5 * np.sin(0.5) / mass**2, rel=1e-5)
    assert (len(traces), found.substeps) == (1, 3)


@pytest.mark.parametrize("name", [name for name in FRAMEWORKS if name != "jax"])
def test_an_objects_floats_are_as_wide_as_the_data(name):
    speed = pa.jit(Pendulum.speed)(Pendulum(0.1), pa.convert(np.array(0.5), name))
    assert host(speed) == pytest.approx(15 * np.sin(0.5), rel=1e-14)


def test_a_gradient_has_the_arguments_structure(framework):
    def loss(tree, scale):
        model = tree["model"]
        return total(model.w.value * model.table + tree["x"]) * scale, {
            "steps": model.steps,
            "n": 1,
        }

    tree = {
        "x": np.float32([1, 1]),
        "model": Model(framework),
        "id": "a",
        "unused": f32(1),
        "i": np.int32(1),
    }
    (value, aux), gradient = pa.value_and_grad(loss, has_aux=True)(tree, 2)
    assert nest.structure(gradient) == nest.structure(tree)
    assert [getattr(x, "tolist", lambda x=x: x)() for x in nest.leaves(host(gradient))] == [
        0,
        "a",
        0,
        [0, 0],
        [6, 8],
        [0],
        [2, 2],
    ]
    assert (plain(value), plain(aux["steps"].value), aux["n"]) == (26, 5, 1)


def test_one_array_in_two_places_is_not_tied(framework):
    x = pa.convert(np.float32(2), framework)
    for wrap in (lambda fn: fn, pa.jit):
        assert plain(wrap(pa.grad(lambda pair, c: pair[0] * 3 + pair[1] * c * x))((x, x), x)) == (
            3,
            4,
        )
    subtract = pa.jit(lambda a, b: a - b)
    assert plain([subtract(x, x), subtract(x, x + 1)]) == [0, -1]


def test_a_complex_gradient_points_uphill_everywhere(framework):
    z = pa.convert(np.complex64(3 + 4j), framework)
    assert plain(pa.grad(lambda z: pa.array_namespace(z).abs(z) ** 2)(z)) == pytest.approx(6 + 8j)


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["jit", "grad", "vmap"])), ids="-".join
)
def test_transforms_compose_in_any_order(framework, order):
    fn = lambda x: x**3  # noqa: E731
    for name in order:
        fn = pa.grad(lambda x, fn=fn: total(fn(x))) if name == "grad" else getattr(pa, name)(fn)
    assert plain(fn(pa.convert(np.float32([1, 2]), framework))) == pytest.approx([3, 12])


def test_second_derivatives_and_gradients_under_trace(framework):
    second = pa.grad(pa.grad(lambda x: x**3))
    x = pa.convert(np.float32(2), framework)
    assert plain([second(x), pa.jit(second)(x)]) == pytest.approx([12, 12])
    fn = pa.grad(
        pa.jit(lambda x: pa.array_namespace(x).mean(pa.vmap(lambda row: total(row * row))(x)))
    )
    traced = pa.trace(fn, pa.VariableSchema([pa.BATCH, 2], "float32"), backend=framework)
    for size in (1, 4):
        assert plain(traced(f32(size, 2) + 1)) == [[2 / size] * 2] * size


def test_fifty_jitted_functions_work_in_one_process(framework):
    x = pa.convert(np.float32(1), framework)
    assert plain([pa.jit(lambda x, n=n: x + n)(x) for n in range(50)]) == list(range(1, 51))


@pytest.mark.parametrize("wrap", [lambda fn: fn, pa.jit], ids=["eager", "jit"])
def test_a_thousand_steps_trace_once_and_keep_nothing_alive(framework, wrap):
    traces = [0]

    def step(w):
        traces[0] += 1
        return nest.map(lambda a, g: a - 0.01 * g, w, pa.grad(lambda w: total(w.value**2))(w))

    # Arithmetic on a torch Parameter has a history, unless it happens inside a transform.
    step, w = wrap(step), pa.jit(lambda w: w)(pa.variable([1.0, 2.0], backend=framework))
    first, counts = weakref.ref(w.value), []
    for _ in range(2):
        for _ in range(500):
            w = step(w)
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert first() is None
    assert getattr(w.value, "grad_fn", None) is None
    assert counts[1] - counts[0] < 250
    assert traces == [1 if wrap is pa.jit else 1000]


def test_a_variable_that_a_transform_makes_has_no_torch_history():
    closed, given = pa.variable([1.0], backend="torch"), pa.variable([1.0], backend="torch")
    scaled = lambda v: nest.map(lambda x: x * closed.value, v)  # noqa: E731
    results = [
        pa.jit(scaled)(given),
        pa.vmap(scaled)(given),
        pa.grad(lambda v: total(scaled(v).value))(given),
        pa.jit(lambda v: v)(given),
    ]
    assert not any(leaf.requires_grad for leaf in nest.leaves(results))


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (lambda x: x, {}, r"scalar array, found float32\[2\]; reduce it"),
        (lambda x: total(x) > 0, {}, r"found bool\[\]"),
        (lambda x: (total(x), 1), {}, "found tuple; pass has_aux=True"),
        (total, {"has_aux": True}, r"must return \(loss, aux\)"),
    ],
)
def test_a_bad_loss_is_the_same_error_everywhere(framework, fn, options, words):
    for wrap in (lambda fn: fn, pa.jit):
        with pytest.raises(pa.BackendError, match=words):
            wrap(pa.grad(fn, **options))(pa.convert(f32(2), framework))


def test_a_python_number_has_no_gradient(framework):
    with pytest.raises(pa.BackendError, match="no arrays"):
        pa.grad(lambda k, x: total(x) * k)(2.0, pa.convert(f32(2), framework))


@pytest.mark.parametrize("transform", [pa.jit, pa.grad, pa.vmap])
def test_two_frameworks_are_an_error_with_both_paths(transform):
    first, second = FRAMEWORKS[:2]
    with pytest.raises(pa.BackendError, match=rf"{first} at args\[0\] and {second} at kwargs.b"):
        transform(lambda a, b: a)(pa.convert(f32(1), first), b=pa.convert(f32(1), second))


def test_one_function_serves_each_backend_in_turn():
    fn = pa.jit(pa.grad(lambda x: total(x * x)))
    for name in FRAMEWORKS * 2:
        result = fn(pa.convert(np.float32([3]), name))
        assert (pa.backend_of(result).name, plain(result)) == (name, [6])


class Scale(pa.Module):
    def __init__(self, backend):
        self.w = pa.variable(2.0, backend=backend)

    def __call__(self, x):
        return x * self.w.value


def test_a_compiled_module_or_method_sees_new_parameters(framework):
    module, x = Scale(framework), np.float32(3)
    compiled = [pa.jit(module), pa.jit(module.__call__)]
    compiled.append(pa.trace(module, pa.schema_of(x), backend=framework))
    assert plain([fn(x) for fn in compiled]) == [6] * 3
    module.set_param_values([5])
    assert plain([fn(x) for fn in compiled]) == [15] * 3


def test_a_jitted_method_in_an_attribute_follows_its_module(framework):
    module = Scale(framework)
    module.act = pa.jit(module.__call__)
    gradient = pa.grad(lambda module, x: module.act(x))(module, np.float32(3))
    assert gradient.get_param_values().tolist() == [3]
    twin = copy.deepcopy(module)
    twin.set_param_values([5])
    assert plain([module.act(np.float32(1)), twin.act(np.float32(1))]) == [2, 5]


@pytest.mark.parametrize(
    "capture",
    [
        lambda module: lambda x: x * module.w.value,
        lambda module: lambda x, w=module.w: x * w.value,
        lambda module: functools.partial(module.__call__),
        lambda module: pa.vmap(module),
        lambda module: module.inner.__call__,
        lambda module: sys.modules["jax"].jit(module.__call__),
    ],
)
def test_a_callable_that_would_keep_the_old_variables_is_refused(capture):
    module = Scale("jax")
    module.inner = Scale("jax")
    module.act = capture(module)
    module.set_param_values([3, 3])
    x = pa.convert(np.float32([1]), "jax")
    assert plain(module.act(x)) == [3]
    with pytest.raises(pa.NestError, match="make it a method"):
        pa.grad(lambda module, x: total(module.act(x)))(module, x)


def test_a_callable_may_hold_another_module():
    module, other = Scale("jax"), Scale("jax")
    module.act = other.__call__
    assert nest.map(abs, module).act == other.__call__


def test_a_result_that_is_an_argument_keeps_its_values(framework):
    online = Scale(framework)
    target = pa.jit(lambda module: module)(online)
    aux = pa.grad(lambda module: (module(1), module), has_aux=True)(online)[1]
    online.set_param_values([0])
    assert target.get_param_values().tolist() == aux.get_param_values().tolist() == [2]


def test_a_gradient_passes_through_a_torch_lstm():
    torch = sys.modules["torch"]
    lstm, x = torch.nn.LSTM(2, 2), torch.ones(3, 2, requires_grad=True)
    with torch.no_grad():
        value, gradient = pa.value_and_grad(lambda x: lstm(x)[0].sum())(x)
    assert torch.allclose(gradient, torch.autograd.grad(lstm(x)[0].sum(), x)[0])
    assert (value.requires_grad, gradient.requires_grad) == (False, False)


def test_a_weak_scalar_and_a_float32_one_each_get_their_own_result():
    import jax.numpy as jnp

    call = pa.jit(lambda x: {str((x * jnp.ones((), jnp.float16)).dtype): x})
    found = [list(call(x)) for x in (jnp.asarray(1.0), jnp.float32(1)) * 2]
    assert found == [["float16"], ["float32"]] * 2
