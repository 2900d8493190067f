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
def test_reading_a_differentiated_tensor_as_a_number_is_refused(read):
    with pytest.raises(pa.BackendError, match="no gradient flows"):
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
    with pytest.raises(pa.NestError, match=r"make (it a method|that object a pa\.Module)"):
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
def test_with_history_backward_runs_twice_and_has_a_derivative(name):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    y = cutting(True)[name](lambda x: x**3)(x).sum()
    for _ in range(2):
        [first] = torch.autograd.grad(y, x, create_graph=True)
    assert plain([first, torch.autograd.grad(first.sum(), x)[0]]) == [[3, 12], [6, 12]]


CUTS = {
    **cutting(None),
    "grad": lambda fn: pa.grad(lambda x: (fn(x) ** 2).sum()),
    "value": lambda fn: lambda x: pa.value_and_grad(lambda x: fn(x).sum())(x)[0],
    "vjp": lambda fn: lambda x: pa.vjp(fn, x)[0],
    "pullback": lambda fn: lambda x: pa.vjp(lambda x: fn(x) ** 2, x)[1](torch.ones(2))[0],
    "jvp": lambda fn: lambda x: pa.jvp(lambda x: fn(x) ** 2, (x,), (torch.ones(2),))[1],
    "jacobian": lambda fn: pa.jacobian(lambda x: fn(x) ** 2),
    "jit of grad": lambda fn: pa.jit(pa.grad(lambda x: fn(x).tanh().sum())),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_backward_that_would_miss_a_gradient_is_refused(name):
    x, module = torch.ones(2, requires_grad=True), Line()
    for fn, given, source in [(lambda x: 3 * x, x, x), (module, torch.ones(2), module.w.value)]:
        call = CUTS[name](fn)
        with pytest.raises(pa.BackendError, match="history=True"):
            (call(given) + source).sum().backward()
        with pytest.raises(pa.BackendError, match="history=True"):
            torch.autograd.grad((call(given) + source).sum(), source)
        with torch.no_grad():
            assert not call(given).requires_grad
    assert not CUTS[name](lambda x: 3 * x)(torch.ones(2)).requires_grad


@TRANSFORMS
def test_a_result_with_no_gradient_to_miss_is_data(name):
    x = torch.ones(2, requires_grad=True)
    fn = cutting(None)[name](lambda x: (pa.stop_gradient(x * 2), (x > 0).float(), x * 0))
    assert [y.requires_grad for y in fn(x)] == [False, False, True]
    (cutting(False)[name](lambda x: 3 * x)(x) + x).sum().backward()
    assert plain(x.grad) == [1, 1]


@pytest.mark.parametrize(
    ("history", "record"),
    [(False, torch.stack), (False, nest.stack), (None, lambda x: torch.tensor(np.stack(x)))],
)
def test_a_policy_acts_under_jit_and_trains_on_its_actions_with_backward(history, record):
    policy, obs = Line(), np.float32([[1, 2], [3, 4]])
    act = pa.jit(lambda policy, obs: policy(obs) + 1, history=history)
    actions = record([act(policy, row) for row in obs])
    optimizer = torch.optim.SGD(pa.partition(policy)[0], lr=0.0)
    for _ in range(2):
        optimizer.zero_grad()
        ((policy(torch.tensor(obs)) - actions) ** 2).sum().backward()
        optimizer.step()
        assert plain(policy.w.value.grad) == -20


def test_an_action_is_saved_as_a_plain_tensor(tmp_path):
    torch.save(pa.jit(Line())(np.float32([1])), tmp_path / "action")
    assert type(torch.load(tmp_path / "action")) is torch.Tensor


def test_a_call_on_numpy_data_is_no_excuse_for_a_missed_gradient():
    encoder, head, obs = Line(), Line(), np.float32([1, 2])
    shifted = pa.jit(lambda x: encoder(x) + encoder.b.value)
    with pytest.raises(pa.BackendError, match="history=True"):
        head(pa.jit(encoder)(obs)).sum().backward()
    with pytest.raises(pa.BackendError, match="history=True"):
        (shifted(obs).sum() + encoder.w.value**2).backward()
    for calls in (1, 3):
        loss = sum(shifted(obs).sum() for _ in range(calls))
        with pytest.raises(pa.BackendError, match="history=True"):
            (loss + encoder.w.value**2 + encoder.b.value**2).backward()
    with pytest.raises(pa.BackendError, match="history=True"):
        (pa.jit(lambda x: encoder(x).sum())(obs) + encoder.w.value**2).backward()


@pytest.mark.parametrize("between", [lambda x: x, lambda x: x * 1], ids=["as it is", "changed"])
def test_a_result_that_is_fed_back_keeps_no_chain(between):
    fn, x = pa.jit(Line()), torch.ones(2, requires_grad=True)
    for _ in range(300):
        x = between(fn(x))
    steps = [x.grad_fn]
    for step in steps:
        steps += [earlier for earlier, _ in step.next_functions if earlier is not None]
    assert len(steps) < 8


def test_history_changes_nothing_elsewhere(backend):
    x = pa.convert(f32(2) + 2, backend)
    assert plain(pa.jit(pa.vmap(Line(backend), history=True), history=True)(x)) == [2, 2]
