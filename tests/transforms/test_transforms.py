"""What holds on every backend, NumPy included."""

import numpy as np
import pytest
from support import f32, plain

import polyarray as pa


class Counter(pa.Module):
    def __init__(self, backend):
        self.w = pa.variable([1.0, 2.0], backend=backend)
        self.total = pa.convert(f32(2), backend)
        self.history = []

    @pa.jit
    def scale(self, x):
        """Multiply."""
        return self.w.value * x


def add_in_place(module):
    module.total += 1


MUTATIONS = [
    lambda module: module.w.assign([0, 0]),
    lambda module: module.set_param_values([0, 0]),
    lambda module: setattr(module, "total", module.total + 1),
    lambda module: setattr(module, "state_", 1),
    lambda module: module.history.append(1),
    lambda module: delattr(module, "history"),
    add_in_place,
]


@pytest.mark.parametrize("mutate", MUTATIONS)
def test_mutation_is_the_same_error_everywhere_and_changes_nothing(backend, mutate):
    def fn(module, x):
        mutate(module)
        return x[0] * module.w.value[0]

    module = Counter(backend)
    calls = [(pa.jit(fn), f32(1)), (pa.vmap(fn, (None, 0)), f32(2, 1))]
    for transformed, x in calls + [(pa.grad(fn), f32(1))] * (backend != "numpy"):
        with pytest.raises(pa.BackendError, match="a transformed function must be pure"):
            transformed(module, x)
    assert plain([module.w.value, module.total, module.history]) == [[1, 2], [0, 0], []]
    module.w.assign([3, 4])


def test_jit_decorates_a_method_and_takes_keywords(backend):
    result = Counter(backend).scale(x=np.float32(3))
    assert (pa.backend_of(result).name, plain(result), Counter.scale.__doc__) == (
        backend,
        [3, 6],
        "Multiply.",
    )


def test_jit_keeps_key_order_and_results_that_depend_on_shapes(backend):
    fn = pa.jit(lambda tree: (tree, list(tree), tree["a"].shape[0]))
    for keys, size in [("ab", 1), ("ba", 1), ("ab", 2), ("ab", 1)]:
        tree, order, length = fn(pa.convert({key: f32(size) for key in keys}, backend))
        assert (list(tree), order, length) == (list(keys), list(keys), size)


def test_vmap_takes_nested_axes_and_keeps_static_results(backend):
    tree = pa.convert({"x": np.float32([[1, 2, 3]]), "w": np.float32([10])}, backend)
    fn = pa.vmap(
        lambda t, *, k: (t["x"] * t["w"] + k, t["w"], "label"), [{"x": np.int64(-1), "w": None}]
    )
    assert plain(fn(tree, k=np.float32([0, 0, 1]))) == ([[10], [20], [31]], [[10]] * 3, "label")
    assert tuple(pa.vmap(lambda x: x * 2)(pa.convert(f32(0, 2), backend)).shape) == (0, 2)


@pytest.mark.parametrize(
    ("in_axes", "words"),
    [
        (0, r"differ in size: 2 at args\[0\] and 3 at args\[1\]"),
        (1, r"at args\[0\]: there is no axis 1"),
        ((0,), "1 entries for 2 positional"),
        (None, "at least one array"),
        ((0, {"a": 0}), r"at args\[1\]: in_axes gives no axis"),
    ],
)
def test_vmap_checks_its_axes(backend, in_axes, words):
    with pytest.raises(pa.NestError, match=words):
        pa.vmap(lambda a, b: a, in_axes)(*pa.convert([f32(2), f32(3)], backend))


def test_trace_ties_names_across_arguments_and_takes_python_numbers(backend):
    row, calls = pa.VariableSchema([pa.BATCH], "float32"), []

    def fn(step, weights):
        calls.append(1)
        return {"y": step["x"] * weights * step["gain"]}

    traced = pa.trace(
        fn, {"x": row, "gain": pa.VariableSchema([], "float32")}, row, backend=backend
    )
    for size in (3, 1, 2):
        ones = np.ones(size, np.float32)
        assert plain(traced({"gain": 2.0, "x": ones}, ones)) == {"y": [2] * size}
    assert len(calls) == (3 if backend == "numpy" else 1)
    with pytest.raises(pa.SchemaError, match="batch is 3 here, but 2"):
        traced({"x": f32(2), "gain": 1.0}, f32(3))


def test_grad_on_numpy_says_what_to_do():
    with pytest.raises(
        pa.BackendError, match="numpy backend has no automatic differentiation; convert"
    ):
        pa.grad(np.sum)(f32(2))
