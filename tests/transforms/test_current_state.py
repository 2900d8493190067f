"""A compiled function sees the present state of whatever it reads, however it reaches that."""

import collections
import functools
import sys
import threading
import types

import numpy as np
import pytest
from support import f32, host, plain

import polyarray as pa
from polyarray import nest

X = np.float32([1])
SCHEMA = pa.schema_of(X)


class Scale(pa.Module):
    def __init__(self, backend, w=1.0):
        self.w, self.gain, self.calls = pa.variable(w, backend=backend), 1, 0

    def __call__(self, x):
        return x * self.w.value * self.gain


class Spring(pa.Object):
    def __init__(self, stiffness=1.0):
        pass

    def __call__(self, x):
        return x * self.stiffness


def through_a_plain_object(module):
    agent = types.SimpleNamespace(parts={"policy": [module]})
    return lambda x: agent.parts["policy"][0](x)


def through_a_python_module(module):
    settings = types.ModuleType("settings")
    settings.policy = module
    return lambda x: settings.policy(x)


ROUTES = {
    "itself": lambda m: m,
    "method": lambda m: m.__call__,
    "closure": lambda m: lambda x: m(x),
    "partial": lambda m: functools.partial(Scale.__call__, m),
    "vmap": pa.vmap,
    "jit": lambda m: (lambda inner: lambda x: inner(x))(pa.jit(lambda x: m(x))),
    "argument": lambda m: lambda x: pa.jit(Scale.__call__)(m, x),
    "map": lambda m: lambda x: nest.map(lambda w: w * 1, m)(x),
    "object": through_a_plain_object,
    "unseen": through_a_python_module,
}


@pytest.fixture(params=["jit", "trace"])
def compiled(request, backend):
    """Compile a function of X, and give one that calls it and gives a number."""

    def compile_it(fn):
        made = pa.jit(fn) if request.param == "jit" else pa.trace(fn, SCHEMA, backend=backend)
        return lambda: host(made(pa.convert(X, backend))).item()

    return compile_it


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("is_rebuilt", [False, True], ids=["made", "rebuilt"])
def test_a_change_to_a_module_shows_in_the_next_call(backend, compiled, route, is_rebuilt):
    module = Scale(backend)
    if is_rebuilt:  # Its Variable holds a plain array, which an assignment replaces.
        module = pa.jit(lambda m: nest.map(lambda w: w * 1, m))(module)
    call = compiled(ROUTES[route](module))
    assert call() == 1
    module.set_param_values([5])
    assert call() == 5
    module.w.assign(6)
    assert call() == 6
    module.w = pa.variable(7.0, backend=backend)
    assert call() == 7
    module.gain = 2
    assert call() == 14


def test_an_assignment_or_a_change_that_is_not_read_costs_no_trace(framework):
    module, runs = Scale(framework), []
    call = pa.jit(lambda x: runs.append(1) or module(x))
    for value in range(4):
        module.w.assign(value)
        module.calls += 1
        assert plain(call(pa.convert(X, framework))) == [value]
    assert len(runs) == 1


def test_an_objects_float_is_current(compiled):
    spring = Spring(2.0)
    call = compiled(spring)
    assert call() == 2
    spring.stiffness = 3.0
    assert call() == 3


def test_a_name_that_is_bound_to_another_variable_is_followed(backend, compiled):
    module, table = Scale(backend), {"b": pa.variable(0.0, backend=backend), "step": 0}
    call = compiled(lambda x: module(x) + table["b"].value)
    assert call() == 1
    module = Scale(backend, 2.0)
    assert call() == 2
    table["b"] = pa.variable(10.0, backend=backend)
    assert call() == 12


def test_a_numpy_variable_is_current_on_every_backend(compiled):
    scale = pa.variable(1.0, backend="numpy")
    as_array = compiled(lambda x: x * pa.convert(scale.value, pa.backend_of(x)))
    as_number = compiled(lambda x: x * float(scale.value))
    for value in (1, 2, 1):
        scale.assign(value)
        assert (as_array(), as_number()) == (value, value)


def test_a_closed_over_variable_may_be_an_index_or_be_cast(framework):
    index, scale = pa.variable(np.int32(0), backend=framework), pa.variable(1.0, backend=framework)

    def fn(x):
        half = pa.convert(scale, framework, dtype="float16").value
        return nest.take(x, index.value), nest.put(x, index.value, half)

    compiled, x = pa.jit(fn, fuse=False), pa.convert(np.float32([7, 8]), framework)
    assert [plain(y) for y in compiled(x)] == [7, [1, 8]]
    pa.assign([index, scale], [1, 2])
    assert [plain(y) for y in compiled(x)] == [8, [7, 2]]


def test_to_grad_a_closed_over_variable_is_a_constant(framework):
    module = Scale(framework, 3.0)
    gradient = pa.jit(pa.grad(lambda own, x: (own(x) * module(x))[0]))
    for value in (3, 4):
        module.w.assign(value)
        assert gradient(module, X).get_param_values().tolist() == [value]


def test_a_transient_attribute_and_a_lambda_serve_a_traced_module(backend):
    class Cached(Scale):
        def __call__(self, x):
            return self.act(x) * self.table_[0]

    module = Cached(backend, 2.0)
    module.table_, module.act = [3], lambda x: x * module.w.value
    traced = pa.trace(module, SCHEMA, backend=backend)
    module.w.assign(4)
    assert plain(traced(X)) == [12]


def test_another_thread_neither_sees_a_tracer_nor_loses_its_write(framework):
    seen = []

    def meddle():
        seen.append(host(module.w.value).item())
        module.w.assign(5)

    class Waiting(Scale):
        def __call__(self, x):
            if not seen:
                thread = threading.Thread(target=meddle)
                thread.start()
                thread.join()
            return super().__call__(x)

    module = Waiting(framework)
    traced = pa.trace(module, SCHEMA, backend=framework)
    assert (seen, plain(module.w.value), plain(traced(X))) == ([1], 5, [5])
    assert "__getattribute__" not in {*vars(pa.Variable), *vars(pa.Module)}


def test_each_result_has_its_own_arguments_statics(backend):
    class Log(collections.UserDict):
        pass

    def make():
        module = Scale(backend)
        module.history, module.log = collections.deque(), Log(x=pa.convert(X, backend))
        module.log.notes = []
        return module, {"seen": set()}

    fn = pa.jit(lambda module, extra: (module, module.history, extra, collections.deque()))
    first, second = make(), make()
    earlier = fn(*first)
    module, history, extra, fresh = fn(*second)
    assert module.history is history is second[0].history
    assert module.log.notes is second[0].log.notes
    assert extra["seen"] is second[1]["seen"]
    earlier[3].append(1)
    assert not fresh
    assert not fn(*first)[3]


def test_keys_that_are_equal_but_of_other_types_are_kept_apart(backend):
    fn = pa.jit(lambda tree: tree)
    for key in (1, True, 1.0, (1,), (True,), 0.0, -0.0):
        assert repr(list(fn({key: pa.convert(X, backend)}))) == repr([key])


@pytest.mark.parametrize("transform", [pa.jit, pa.vmap])
def test_results_share_no_memory_and_can_be_written(backend, transform):
    def fn(x):
        y = x + 1
        return x, y, y, y[..., :1], pa.array_namespace(x).broadcast_to(y[..., :1], y.shape)

    if pa.get_backend(backend).mutable:
        x, call = pa.convert(f32(2, 2), backend), transform(fn)
        for _ in range(2):
            results = call(x)
            for result in results:
                result[0, 0] += 10
            assert [plain(result[0, 0]) for result in results] == [10, 11, 11, 11, 11]
            assert plain([x[0, 0], results[-1][0, 1]]) == [0, 1]


def test_stacked_objects_meet_data_as_one_object_does(backend):
    springs = nest.stack([Spring(0.1), Spring(2.0)], backend=backend)
    for wrap in (lambda fn: fn, pa.jit):
        for dtype in map(pa.get_backend(backend).narrow, map(np.dtype, ["f4", "f8"])):
            found = host(wrap(pa.vmap(Spring.__call__))(springs, np.ones((2, 3), dtype)))
            np.testing.assert_array_equal(found[:, 0], np.array([0.1, 2], dtype), strict=True)


@pytest.mark.parametrize("option", ["fuse", "history"])
def test_an_option_is_true_false_or_none(option):
    with pytest.raises(pa.BackendError, match=f"{option} is True, False or None, found 'yes'"):
        pa.jit(abs, **{option: "yes"})
    assert pa.jit(abs, **{option: np.True_})(-X) == 1


def test_a_module_in_a_global_is_current(backend, monkeypatch):
    call = pa.jit(lambda x: POLICY(x))
    for value in (1.0, 2.0):
        monkeypatch.setattr(sys.modules[__name__], "POLICY", Scale(backend, value))
        assert plain(call(pa.convert(X, backend))) == [value]


POLICY = None


def test_a_module_is_current_in_a_class_a_python_module_or_a_growing_list(backend):
    class Scale(pa.Module):
        def __init__(self, w):
            self.w = pa.variable(float(w), backend=backend)

    class Settings:
        model = Scale(1)

    config, layers = types.ModuleType("config"), [Scale(1)]
    config.model = Scale(1)

    @pa.jit
    def product(x):
        for module in (Settings.model, config.model, *layers):
            x = x * module.w.value
        return x

    x, found = pa.convert(np.float32(1), backend), []
    for owner, w in ((Settings, 1), (Settings, 2), (config, 3)):
        owner.model = Scale(w)
        found.append(float(product(x)))
    layers.append(Scale(5))
    assert [*found, float(product(x))] == [1, 2, 6, 30]
