"""A tree that is made from another shares no state with it, and keeps its own ties."""

import copy
import functools
import types

import numpy as np
import pytest
from support import plain

import polyarray as pa
from polyarray import nest


class Model(pa.Module):
    def __init__(self, backend):
        self.w = self.tied = pa.variable([1.0, 2.0], backend=backend)
        self.mean, self.label = pa.variable([0.0, 0.0], trainable=False, backend=backend), "a"


DERIVED = {
    "convert": lambda m: pa.convert(m, pa.backend_of(m)),
    "to_device": lambda m: pa.to_device(m, "cpu"),
    "map": lambda m: nest.map(lambda w: w, m),
    "a view": lambda m: nest.map(lambda w: w[...], m),
    "map of the second": lambda m: nest.map(lambda _, w: w, copy.deepcopy(m), m),
    "map_with_path": lambda m: nest.map_with_path(lambda _, w: w, m),
    "replace": lambda m: nest.replace(m, {"label": "b"}),
    "where": lambda m: nest.where(True, m, m),
    "take": lambda m: nest.take(m, slice(None)),
    "concatenate": lambda m: nest.concatenate([m]),
    "stop_gradient": pa.stop_gradient,
    "jit": pa.jit(lambda m: m),
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("way", DERIVED)
def test_neither_follows_the_other(backend, way):
    model = Model(backend)
    target = DERIVED[way](model)
    model.w.assign([5, 6])
    pa.assign(model.mean, 7, at=0)
    pa.freeze(target)
    assert plain([target.w.value, target.mean.value]) == [[1, 2], [0, 0]]
    assert target.w is target.tied
    native = model.w.value
    assert model.w.trainable
    assert getattr(native, "requires_grad", getattr(native, "trainable", 1))
    target.w.assign([8, 9])
    assert plain(model.w.value) == [5, 6]


def test_a_row_of_a_buffer_is_arrays_that_stay_as_they_are(backend):
    buffer = {"model": Model(backend)}
    buffer["first"] = buffer["zlast"] = buffer["model"].w
    for indices in (0, slice(0, 1), [0]):
        batch = nest.take(buffer, indices)
        assert pa.backend_of(batch["first"]).name == backend
        assert [isinstance(batch[key], pa.Variable) for key in ("first", "zlast")] == [False] * 2
        assert batch["model"].w is batch["model"].tied
    rows = nest.unstack(buffer["first"])
    pa.assign(buffer["first"], 9, at=0)
    assert plain([batch["zlast"], batch["model"].w.value, rows[0].value]) == [[1], [1], 1]


def test_unfreeze_thaws_only_what_was_frozen(backend):
    model = Model(backend)
    pa.freeze(model)
    for each in (model, copy.deepcopy(model), pa.convert(model, "numpy"), nest.map(abs, model)):
        pa.unfreeze(each)
        assert (each.w.trainable, each.mean.trainable) == (True, False)
    pa.unfreeze(model.mean)
    assert model.mean.trainable


class Spring(pa.Object):
    def __init__(self, mass, rest):
        pass


def test_assign_reaches_plain_arrays_and_an_objects_floats(backend):
    def make(value):
        array = pa.convert(np.float32([value]), backend)
        return {
            "v": pa.variable(array, backend=backend),
            "x": (array,),
            "o": Spring(value, [array]),
        }

    target, source = make(1.0), make(2.0)
    before = target["x"][0]
    pa.assign(target, source)
    assert plain([*nest.leaves(target), before]) == [2, [2], [2], [2], [1]]
    assert type(target["x"][0]) is type(before)
    with pytest.raises(pa.ConversionError, match="shape"):
        pa.assign(target, {**make(3.0), "x": (np.zeros(2),)})
    with pytest.raises(pa.NestError, match=r"at \[1\].*pa\.variable"):
        pa.assign((target["v"], before), (np.zeros(1), np.zeros(1)))
    assert plain(nest.leaves(target)) == [2, [2], [2], [2]]


CAPTURES = {
    "self": lambda m: lambda: m.w.value,
    "variable": lambda m: (lambda w: lambda: w.value)(m.w),
    "default": lambda m: lambda w=m.w: w.value,
    "nested": lambda m: (lambda inner: lambda: inner())(lambda: m.w.value),
    "partial": lambda m: functools.partial(lambda get: get(), lambda: m.w.value),
}


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_copied_function_computes_with_the_copy(backend, capture):
    model = Model(backend)
    model.read = CAPTURES[capture](model)
    twin = copy.deepcopy({"inside": model})["inside"]
    twin.w.assign([3, 4])
    assert plain([model.read(), twin.read()]) == [[1, 2], [3, 4]]


def test_a_function_that_cannot_be_copied_is_refused():
    model = Model("numpy")
    for read in (eval("lambda: m.w", {"m": model}), pa.jit(lambda: model.w)):
        model.read = read
        with pytest.raises(pa.NestError, match="make it a method"):
            copy.deepcopy(model)


def test_the_last_of_repeated_indices_wins(backend):
    indices = np.int32([[3, 0, -1], [0, 3, 1]])
    for dtype in ("float32", "int32", "bool"):
        values, rows = np.arange(6).reshape(2, 3).astype(dtype), np.zeros(4, dtype)
        expected = np.array([3, 5, 0, 4]).astype(dtype).tolist()
        target = pa.variable(rows, backend=backend)
        pa.assign(target, values, at=indices)
        given = pa.convert([rows, indices, values], backend)
        found = [target.value, nest.put(*given), pa.jit(nest.put)(*given)]
        assert plain(found) == [expected] * 3


def test_only_the_winner_among_repeats_has_a_gradient(framework):
    def total(values, indices):
        xp = pa.array_namespace(values)
        return xp.sum(nest.put(xp.zeros(3, dtype=xp.float32), indices, values))

    given = pa.convert([np.float32([1, 2, 3]), np.int32([2, 0, 2])], framework)
    assert plain([pa.grad(total)(*given), pa.jit(pa.grad(total))(*given)]) == [[0, 1, 1]] * 2


@pytest.mark.parametrize("dtype", ["int8", "bool"])
def test_unravel_refuses_a_fraction_for_a_whole_number(backend, dtype):
    unravel = nest.ravel(pa.convert({"n": np.ones(1, dtype), "x": np.float32([1])}, backend))[1]
    with pytest.raises(pa.ConversionError, match=r"at n: .* can't hold 0\.7"):
        unravel(pa.convert(np.float32([0.7, 0.7]), backend))


class Helper:
    def __init__(self, backend):
        self.w = pa.variable(1.0, backend=backend)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: types.SimpleNamespace(w=x.w)])
@pytest.mark.parametrize(
    "derive",
    [
        lambda m: nest.map(lambda w: w, {"model": m}),
        lambda m: nest.map_with_path(lambda _, w: w, m),
        lambda m: pa.grad(lambda m: m.w.value[0] * m.helper.w.value)(m),
        lambda m: nest.stack([m, m]),
        lambda m: nest.concatenate([m]),
        lambda m: nest.take(m, 0),
        lambda m: nest.unstack(m),
        lambda m: nest.where(True, m, m),
        lambda m: nest.replace(m, {"label": "b"}),
        lambda m: nest.replace({"helper": m.helper, "n": 0}, {"n": 1}),
        lambda m: pa.optim.polyak(m, m, 0.5),
        lambda m: pa.optim.polyak(*[{"helper": m.helper, "w": m.w}] * 2, 0.5),
        pa.stop_gradient,
        lambda m: pa.optim.SGD(m, 0.1),
    ],
)
def test_a_trainable_variable_in_a_plain_object_is_never_passed_by(backend, derive, wrap):
    model = Model(backend)
    model.helper = wrap(Helper(backend))
    with pytest.raises(pa.NestError, match=r"helper\.w: .* plain object"):
        derive(model)
    pa.freeze(model, lambda path: path[0] == "helper")
    if backend != "numpy":
        derive(model)


def test_a_variable_in_a_plain_object_is_converted_assigned_and_frozen(backend):
    model = Model(backend)
    model.helper, model.owner = Helper(backend), Helper(backend)
    model.owner.model = model
    target = pa.convert(model, backend)
    del target.owner
    model.helper.w.assign(2)
    assert plain(target.helper.w.value) == 1
    pa.assign(target, model)
    pa.freeze(model)
    assert plain(target.helper.w.value) == 2
    assert [x.w.trainable for x in (model.helper, target.helper, model.owner)] == [
        False,
        True,
        True,
    ]
