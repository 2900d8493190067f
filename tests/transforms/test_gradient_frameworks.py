"""No gradient is dropped, shared or made up in silence."""

import functools

import numpy as np
import pytest
import torch
from support import f32, plain

import polyarray as pa
from polyarray import nest

WRAPS = pytest.mark.parametrize("wrap", [lambda fn: fn, pa.jit], ids=["eager", "jit"])


class Line(pa.Module):
    def __init__(self, backend="torch"):
        self.w, self.b = pa.variable(1.0, backend=backend), pa.variable(0.0, backend=backend)

    def __call__(self, x):
        return x * self.w.value


def test_a_number_does_not_pass_for_its_gradient(framework):
    tree = {"a": pa.convert(np.float32(2), framework), "b": 7.0, "n": 3, "on": True, "id": "x"}
    gradient = plain(pa.grad(lambda t: t["a"] * t["b"])(tree))
    assert repr(gradient) == repr({"a": 7.0, "b": 0.0, "n": 0, "on": False, "id": "x"})


@WRAPS
def test_gradients_share_no_memory_and_can_be_written(wrap):
    tree = {"a": torch.ones(2), "b": torch.ones(2), "c": torch.ones(2)}
    fn = pa.value_and_grad(lambda d: ((d["a"] + d["b"]) ** 2).sum() + d["c"].sum())
    for _ in range(2):
        gradient = wrap(fn)(tree)[1]
        for part in gradient.values():
            part *= 0.5
        assert plain(gradient) == {"a": [2, 2], "b": [2, 2], "c": [0.5, 0.5]}


@WRAPS
def test_a_gradient_passes_through_an_array_that_is_made_from_a_list(framework, wrap):
    def loss(x):
        xp = pa.array_namespace(x)
        return xp.sum(xp.asarray([x[0], x[1]]) ** 2) + xp.sum(xp.asarray([[x[0], 1.0], [2, 0.5]]))

    assert plain(wrap(pa.grad(loss))(pa.convert(np.float32([1, 3]), framework))) == [3, 6]


@pytest.mark.parametrize("make", [torch.tensor, torch.as_tensor])
def test_torchs_own_constructors_keep_it_too(make):
    assert plain(pa.grad(lambda x: (make([x[0], x[1]]) ** 2).sum())(torch.tensor([1.0, 3]))) == [
        2,
        6,
    ]


@pytest.mark.parametrize("read", [float, torch.Tensor.item, torch.Tensor.tolist])
def test_reading_a_differentiated_tensor_as_a_number_warns(read):
    with pytest.warns(UserWarning, match="no gradient flows"):
        pa.grad(lambda x: x * read(x))(torch.tensor(3.0))
    assert pa.grad(lambda x, c: x * read(c))(torch.tensor(3.0), torch.tensor(2.0)) == 2


@WRAPS
def test_a_new_variable_keeps_the_gradient_and_numpy_refuses_it(framework, wrap):
    x = pa.convert(np.float32(3), framework)
    assert plain(wrap(pa.grad(lambda x: x * pa.variable(x, backend=framework).value))(x)) == 6
    with pytest.raises(pa.ConversionError, match="traced"):
        wrap(pa.grad(lambda x: x * pa.convert(pa.convert(x * 1, "numpy"), framework)))(x)


class Bound(functools.partial):
    pass


class Holder:
    def __init__(self, variable):
        self.variable = variable

    def __call__(self, x):
        return self.scale(x)

    def scale(self, x):
        return x * self.variable.value


def over_a_list(module):
    module.ws = ws = [module.w]
    return lambda x: x * ws[0].value


def in_a_submodule(module):
    inner = pa.Module()
    inner.f = lambda x: x * module.w.value
    return [inner]


@pytest.mark.parametrize(
    "capture",
    [
        over_a_list,
        in_a_submodule,
        lambda module: Bound(Line.__call__, module),
        lambda module: Holder(module.w),
        lambda module: Holder(module.w).scale,
        lambda module: lambda x, *, table={"w": module.w}: x * table["w"].value,
        lambda module: eval("lambda x: x * policy.w.value", {"policy": module}),
        lambda module: pa.jit(pa.vmap(lambda x: module(x))),
    ],
)
def test_a_callable_that_reaches_the_modules_own_variables_is_refused(capture):
    module = Line()
    module.f = capture(module)
    with pytest.raises(pa.NestError, match="make it a method"):
        pa.grad(lambda module: module(1.0))(module)
    assert len(module.get_param_values()) == 2


def test_a_callable_whose_owner_merely_holds_the_module_is_kept():
    class Trainer:
        def log(self, value):
            self.lines.append(value)

    module, trainer = Line(), Trainer()
    trainer.policy, trainer.lines, module.report = module, [], trainer.log
    assert nest.map(abs, module).report == trainer.log


def cutting(history):
    schema = pa.schema_of(f32(2))
    return {
        "jit": lambda fn: pa.jit(fn, history=history),
        "replay": lambda fn: pa.jit(fn, history=history, fuse=False),
        "vmap": lambda fn: pa.vmap(fn, history=history),
        "trace": lambda fn: pa.trace(fn, schema, backend="torch", history=history),
    }


TRANSFORMS = pytest.mark.parametrize("name", cutting(None))


@TRANSFORMS
def test_with_history_backward_flows_to_arguments_and_closures(name, recwarn):
    module, layer = Line(), torch.nn.Linear(1, 1, bias=False)
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    fn = cutting(True)[name](lambda x: module(x) * layer.weight[0, 0] ** 0 + layer.weight[0, 0])
    for w in (1, 2):
        module.w.assign(w)
        module.w.value.grad = layer.weight.grad = x.grad = None
        fn(x).sum().backward()
        assert plain([module.w.value.grad, layer.weight.grad, x.grad]) == [3, [[2]], [w, w]]
    with torch.no_grad():
        assert not fn(x).requires_grad
    assert not [each for each in recwarn if "history" in str(each.message)]


class Doubled(torch.autograd.Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda x: x.round())
    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)


def held_back(x):
    with torch.no_grad():
        constant = x * 3
    return x * constant


@TRANSFORMS
@pytest.mark.parametrize("fn", [Doubled.apply, held_back, lambda x: x * x.detach()])
def test_with_history_a_function_steers_autograd_as_in_the_plain_call(name, fn):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    found, expected = [torch.autograd.grad(f(x).sum(), x) for f in (cutting(True)[name](fn), fn)]
    assert plain(found) == plain(expected)


@TRANSFORMS
@pytest.mark.parametrize("history", [None, False])
def test_without_history_a_backward_that_misses_a_gradient_warns_once(name, history, recwarn):
    module = Line()
    fn = cutting(history)[name](module)
    for _ in range(3):
        result = fn(torch.ones(2))
        (result.sum() + module.b.value.sum()).backward()
    assert (result.requires_grad, module.w.value.grad) == (False, None)
    assert sum("history=True" in str(each.message) for each in recwarn) == (history is None)


@TRANSFORMS
def test_a_closed_over_layer_warns_unless_the_call_was_made_without_grad_mode(name, recwarn):
    layer = torch.nn.Linear(1, 1)
    fn = cutting(None)[name](lambda x: x * layer.bias[0])
    with torch.no_grad():
        fn(torch.ones(2))
    layer.bias.sum().backward()
    assert not [each for each in recwarn if "history" in str(each.message)]
    fn(torch.ones(2))
    with pytest.warns(UserWarning, match="history=True"):
        layer.bias.sum().backward()


def test_history_changes_nothing_elsewhere(backend):
    x = pa.convert(f32(2) + 2, backend)
    assert plain(pa.jit(pa.vmap(Line(backend), history=True), history=True)(x)) == [2, 2]
