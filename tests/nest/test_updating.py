"""put, where and replace."""

import collections
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import f32, host, plain

import polyarray as pa
from polyarray import nest

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Record:
    value: object


class Norm(pa.Module):
    def __init__(self, backend=None):
        self.mean = pa.variable([0.0, 0.0], trainable=False, name="mean", backend=backend)
        self.count = pa.variable(0, backend=backend)
        self.rate = 0.5
        self.step = self.update

    def update(self, x):
        mean = self.mean.value + self.rate * (x - self.mean.value)
        return nest.replace(self, {"mean": mean, "count": self.count.value + 1})


class Tied(pa.Module):
    def __init__(self, backend=None):
        self.encoder = {"w": pa.variable([1.0], backend=backend)}
        self.decoder = [self.encoder["w"], pa.variable([2.0], backend=backend)]


INDICES = [2, np.int8(-1), [2, 0], [], slice(None, None, -2), [True, False, True], [[0], [2]]]


@pytest.mark.parametrize("indices", INDICES, ids=repr)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_put_is_the_inverse_of_take(backend, indices, axis):
    array = np.arange(27, dtype=np.int32).reshape(3, 3, 3)
    where = (slice(None),) * (axis % 3) + (indices,)
    expected = array.copy()
    expected[where] *= -1
    tree = pa.convert({"x": array, "h": None}, backend)
    result = nest.put(tree, indices, {"x": -array[where], "h": None}, axis)
    assert pa.backend_of(result).name == backend
    assert (plain(result), plain(tree["x"])) == (
        {"x": expected.tolist(), "h": None},
        array.tolist(),
    )


def test_put_sums_repeated_indices_or_keeps_the_last(backend):
    @settings(max_examples=15)
    @given(st.lists(st.integers(-3, 2), min_size=4, max_size=4))
    def law(indices):
        expected, values = np.ones((3, 2), np.float32), np.float32(np.arange(8).reshape(4, 2))
        tree = pa.convert(expected.copy(), backend)
        np.add.at(expected, indices, values)
        assert plain(nest.put(tree, indices, values, add=True)) == expected.tolist()
        expected[...] = 1
        for index, value in zip(indices, values):
            expected[index] = value
        assert plain(nest.put(tree, indices, values)) == expected.tolist()

    law()


def test_put_takes_numbers_and_lists_and_keeps_dtypes_and_variables(backend):
    tree = {"obs": pa.variable(f32(2, 2), name="o", backend=backend), "n": np.int8([0, 0])}
    result = nest.put(tree, np.array(1), {"obs": [1, 2.5], "n": 7})
    assert (result["obs"].name, result["obs"].dtype, host(result)["n"].dtype) == ("o", "f4", "i1")
    assert plain(nest.leaves(result)) == [[0, 7], [[0, 0], [1, 2.5]]]
    assert not host(tree["obs"].value).any()


@pytest.mark.parametrize(
    ("indices", "values", "message"),
    [
        (3, {"a": f32(2), "b": 0}, "at a: index 3 is out of range for an axis of size 3"),
        ([0, -4], {"a": f32(2, 2), "b": [0, 0]}, r"index -4 \(item 1\) is out of range"),
        (2**70, {"a": f32(2), "b": 0}, "is out of range"),
        (0.0, {"a": f32(2), "b": 0}, "indices must be integers"),
        (0, {"a": f32(1), "b": 0}, r"at a: expected values of shape \(2,\).* found \(1,\)"),
        ([0, 1], {"a": f32(2, 2), "b": 0}, r"at b: expected values of shape \(2,\)"),
        (0, {"a": f32(2), "b": 0.5}, "at b: casting float64 to int8 would drop the fraction"),
        (0, {"a": f32(2), "b": 300}, "at b: the value 300 doesn't fit in int8"),
        (0, {"a": f32(2), "b": "1"}, "at b: expected numbers"),
        (0, {"a": f32(2), "b": None}, "at b: only one of the two nests has None"),
        (0, {"a": f32(2)}, "values lacks 'b'"),
    ],
)
def test_put_names_bad_input(backend, indices, values, message):
    with pytest.raises(pa.PolyarrayError, match=message):
        nest.put(pa.convert({"a": f32(3, 2), "b": np.int8([0] * 3)}, backend), indices, values)


def test_put_refuses_to_add_bools(backend):
    with pytest.raises(pa.ConversionError, match="at done: bools can't be added"):
        nest.put(pa.convert({"done": np.array([True])}, backend), 0, {"done": True}, add=True)


def test_text_and_masks_are_kept():
    tree = {"id": np.array(["a", "b"]), "m": np.ma.array([1, 2], mask=[1, 0])}
    result = nest.put(tree, 1, {"id": "007", "m": 5})
    assert (result["id"].tolist(), result["m"].tolist()) == (["a", "007"], [None, 5])
    assert nest.put(np.array([None, None]), 1, {2}).tolist() == [None, {2}]
    assert type(nest.put(np.array([None]), 0, "a")[0]) is str
    assert nest.where([True, False], tree["id"], "007").tolist() == ["a", "007"]
    for call in (lambda: nest.put(tree["id"], 0, 7), lambda: nest.where(True, tree["id"], 0)):
        with pytest.raises(pa.ConversionError):
            call()
    with pytest.raises(pa.ConversionError, match="at m: a masked array would lose its mask"):
        nest.where([True, False], tree, tree)


def test_where_covers_the_leading_axes_of_every_leaf(backend):
    a = {"h": np.ones((2, 2, 2), np.float32), "t": np.int32([[1, 2], [3, 4]]), "n": None, "s": "x"}
    b = {**a, "h": f32(2, 2, 2), "t": -a["t"]}
    a, b = pa.convert([a, b], backend)
    for condition in ([False, True], pa.convert(np.array([False, True]), backend)):
        assert plain(nest.where(condition, a, b)) == {
            **a,
            "h": [[[0, 0]] * 2, [[1, 1]] * 2],
            "t": [[-1, -2], [3, 4]],
        }
    assert plain(nest.where(np.eye(2, dtype=bool), a, b))["t"] == [[1, -2], [-3, 4]]
    assert plain(nest.where(False, a, b)) == plain(b)


def test_a_number_in_where_takes_the_others_dtype(backend):
    state = pa.convert({"h": np.float16([[1], [2]]), "t": np.uint8([5, 6]), "n": None}, backend)
    results = [nest.where([True, False], zero, state) for zero in (0, np.float64(0), np.array(0))]
    for result in (*results, nest.where([False, True], state, 0.0)):
        assert plain(result) == {"h": [[0], [2]], "t": [0, 6], "n": None}
        assert (host(result)["h"].dtype, host(result)["t"].dtype) == (np.float16, np.uint8)
    both = host(nest.where(pa.convert(np.True_, backend), {"x": 1, "y": 1}, {"x": 2, "y": 2.5}))
    assert (both["x"].dtype, both["y"].dtype) == (np.int32, np.float32)
    mixed = nest.where([True, False], state["t"], np.int8([-1, -1]))
    assert (plain(mixed), host(mixed).dtype) == ([5, -1], np.int16)
    assert plain(nest.where(state["t"] > 5, 1.0, 0.0)) == [0, 1]


@pytest.mark.parametrize(
    ("condition", "b", "message"),
    [
        ([True] * 3, {"x": f32(2, 3), "s": "a"}, r"at x: the condition has shape \(3,\)"),
        ([True], {"x": f32(2, 3), "s": "a"}, r"at x: the condition has shape \(1,\)"),
        ([1.0, 0.0], {"x": f32(2, 3), "s": "a"}, "must be bools"),
        (True, {"x": f32(3), "s": "a"}, r"at x: a has shape \(2, 3\), but b has shape \(3,\)"),
        (True, {"x": f32(2, 3), "s": "b"}, "at s: can't choose between two values of str"),
        (True, {"x": None, "s": "a"}, "at x: only one"),
        (True, {"x": "1", "s": "a"}, "at x: expected numbers"),
        (True, {"x": 1e300, "s": "a"}, "at x: float32 can't hold 1e"),
        (True, {"x": f32(2, 3)}, "b lacks 's'"),
    ],
)
def test_where_names_bad_input(backend, condition, b, message):
    with pytest.raises(pa.PolyarrayError, match=message):
        nest.where(condition, pa.convert({"x": f32(2, 3), "s": "a"}, backend), b)


def test_where_chooses_between_modules_and_keeps_their_ties(backend):
    old = Tied(backend)
    chosen = nest.where(False, old, nest.map(lambda w: w * 3, old))
    assert chosen.get_param_values().tolist() == [3, 6]
    assert chosen.encoder["w"] is chosen.decoder[0]


def test_replace_reaches_any_part_and_leaves_the_tree_alone():
    tree = collections.OrderedDict(z=Point(1, [2, 3]), r=Record(4), t=(5,))
    tree[0, 1] = 6
    before = repr(tree)
    changes = {("z", "y", -1): {"new": 0}, ("z", 0): 9, ("r", "value"): None, "t": [], (0, 1): 7}
    expected = collections.OrderedDict(z=Point(9, [2, {"new": 0}]), r=Record(None), t=[])
    expected[0, 1] = 7
    assert (repr(nest.replace(tree, changes)), repr(tree)) == (repr(expected), before)
    assert (nest.replace(tree, {}), nest.replace(tree, {(): 1})) == (tree, 1)
    assert nest.replace({"a.b": 0, "1": 0}, {"a.b": "007"}) == {"a.b": "007", "1": 0}


def test_every_path_of_a_tree_can_be_replaced():
    tree = {"a": [Point(0, 0), Record((0,))], ("a", 0): 0, 1: {"x": 0}}
    changes = {path: i for i, (path, _) in enumerate(nest.flatten_with_paths(tree))}
    assert nest.leaves(nest.replace(tree, changes)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"typo": 1}, "at <root>: there is no 'typo' to replace, only 'a', 'n'"),
        ({"a.b": 1}, "a path is a tuple of steps"),
        ({("a", "b", 2): 1}, "at a.b: there is no 2 to replace, only 0, 1"),
        ({("n", "count", 0): 1}, "at n.count: there is no 0 to replace, since this has no parts"),
        ({"a": 1, ("a", "b"): 2}, "at a.b: another change replaces all of a"),
        ({("a", "b", 1): 1, ("a", "b", -1): 2}, "another change replaces"),
        ({("n", "count"): 0.5}, "at n.count: casting float64 to int64 would drop the fraction"),
        ([("a", 1)], "expected a dict from paths to parts, found list"),
    ],
)
def test_replace_names_bad_input(changes, message):
    with pytest.raises(pa.PolyarrayError, match=message):
        nest.replace({"a": {"b": [0, 0]}, "n": Norm()}, changes)


def test_a_variable_that_is_given_an_array_stays_a_variable(backend, tmp_path):
    norm = Norm(backend)
    for given_value in (np.float32([1, 2]), pa.convert(np.float32([1, 2]), backend), [1, 2]):
        new = nest.replace(norm, {"mean": given_value, "count": 3, "rate": 0.25})
        assert (new.mean.name, new.mean.trainable, new.mean.dtype) == ("mean", False, np.float32)
        assert (plain(nest.leaves(new)), new.rate) == ([3, [1, 2]], 0.25)
        assert {pa.backend_of(leaf).name for leaf in nest.leaves(new)} == {backend}
    assert new.step.__self__ is new
    assert (plain(nest.leaves(norm)), norm.rate) == ([0, [0, 0]], 0.5)
    new.save(tmp_path / "norm")
    assert plain(nest.leaves(pa.load(tmp_path / "norm", like=norm))) == [3, [1, 2]]


def test_an_array_goes_wherever_its_variable_is_tied(backend):
    old = Tied(backend)
    for changes in ({("encoder", "w"): np.float32([5])}, {"encoder": {"w": np.float32([5])}}):
        new = nest.replace(old, changes)
        assert new.encoder["w"] is new.decoder[0]
        assert new.get_param_values().tolist() == [5, 2]
    with pytest.raises(pa.NestError, match=r"at decoder\[0\]: .* tied to encoder.w"):
        nest.replace(old, {("encoder", "w"): f32(1), ("decoder", 0): f32(1)})


def test_a_variable_takes_just_its_own_place(backend):
    old, other = Tied(backend), pa.variable([7.0], backend=backend)
    untied = nest.replace(old, {("decoder", 0): other})
    assert (untied.decoder[0] is other, untied.get_param_values().tolist()) == (True, [7, 2, 1])
    tied = nest.replace(old, {("decoder", 1): old.encoder["w"]})
    assert tied.get_params() == [tied.encoder["w"]] != [old.encoder["w"]]


def test_a_pure_function_updates_running_statistics(backend):
    norm, update = Norm(backend), pa.jit(Norm.update, fuse=False)
    for _ in range(2):
        norm = update(norm, np.float32([4, 8]))
    assert plain(nest.leaves(norm)) == [2, [3, 6]]
