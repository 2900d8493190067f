import collections
import dataclasses
import enum
import functools
import operator
import pickle
import types

import numpy as np
import pytest
import tree as dm_tree
from hypothesis import given, strategies as st

import polyarray as pa
from polyarray import nest, testing

Point = collections.namedtuple("Point", "y x")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass(frozen=True)
class Checked:
    b: object
    a: object = 0

    def __post_init__(self):
        object.__setattr__(self, "twice", self.b * 2)

    @functools.cached_property
    def cached(self):
        return 99


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Rows(list):
    pass


class Tagged:
    def __init__(self, tag, value):
        self.tag, self.value = tag, value


nest.register(Tagged, lambda t: ([t.value], t.tag), lambda tag, parts: Tagged(tag, *parts))


def deep(levels):
    tree = 0
    for _ in range(levels):
        tree = [tree]
    return tree


def dm_trees():
    def containers(parts):
        mappings = st.dictionaries(st.text("abc", max_size=2), parts, max_size=4)
        lists = st.lists(parts, max_size=3)
        return st.one_of(
            mappings,
            mappings.map(collections.OrderedDict),
            st.dictionaries(st.integers(-3, 12), parts, max_size=3),
            lists,
            lists.map(tuple),
            st.builds(Point, parts, parts),
        )

    return st.recursive(st.integers() | st.none() | st.text(max_size=1), containers)


@given(dm_trees())
def test_leaf_order_and_paths_are_those_of_dm_tree(tree):
    assert nest.leaves(tree) == dm_tree.flatten(tree)
    assert nest.flatten_with_paths(tree) == dm_tree.flatten_with_path(tree)


@given(testing.nests(st.integers()))
def test_a_round_trip_keeps_types_and_key_order(tree):
    leaves, structure = nest.flatten(tree)
    restored = pickle.loads(pickle.dumps(structure))
    assert (restored, hash(restored), restored.num_leaves) == (
        structure,
        hash(structure),
        len(leaves),
    )
    assert repr(nest.unflatten(restored, iter(leaves))) == repr(tree)
    assert repr(nest.pack_sequence_as(tree, tuple(leaves))) == repr(tree)


@pytest.mark.parametrize(
    "tree",
    [
        collections.defaultdict(list, b=1, a=2),
        collections.Counter(b=1, a=2),
        collections.UserDict(b=1, a=2),
        types.MappingProxyType({"b": 1, "a": 2}),
        Rows([2, 1]),
        Slotted([2, 1]),
    ],
    ids=lambda tree: type(tree).__name__,
)
def test_other_containers_survive(tree):
    assert nest.leaves(tree) == [2, 1]
    result = nest.map(lambda x: x, tree)
    assert (type(result), repr(result)) == (type(tree), repr(tree))


def test_a_dataclass_is_rebuilt_without_its_constructor_and_loses_nothing():
    instance = Checked(2)
    assert instance.cached == 99
    assert nest.flatten_with_paths(instance) == [(("b",), 2), (("a",), 0), (("twice",), 4)]
    assert vars(nest.map(str, instance)) == {"b": "2", "a": "0", "twice": "4"}


def test_a_container_whose_constructor_drops_its_contents_is_refused():
    class Named(dict):
        def __init__(self, name, **items):
            super().__init__(**items)

    with pytest.raises(pa.NestError, match="nest.register"):
        nest.map(abs, Named("n", a=1))


@pytest.mark.parametrize(
    "keys",
    [
        [0, "shared"],
        [None, 2.5, 1, "a", (1, 2)],
        [(1, "a"), ("a", 1)],
        list(Colour),
        [frozenset("a"), frozenset("b")],
        [float("nan"), 1.0, 0.0],
    ],
)
def test_any_keys_have_one_leaf_order(keys):
    forward, backward = [{key: repr(key) for key in order} for order in (keys, keys[::-1])]
    assert nest.leaves(forward) == nest.leaves(backward)
    assert nest.structure(forward) == nest.structure(backward)
    assert hash(nest.structure(forward)) == hash(nest.structure(backward))
    assert list(nest.map(operator.eq, backward, forward).items()) == [(k, True) for k in backward]


def test_keys_of_mixed_type_sort_by_type_name_and_keep_their_type():
    assert nest.leaves({"a": 3, 2: 2, 9.5: 1}) == [1, 2, 3]
    for key in (1, True, 1.0, np.int64(1)):
        assert type(next(iter(nest.map(abs, {key: 0})))) is type(key)


def test_map_matches_by_key_calls_in_leaf_order_and_keeps_key_order():
    summed = nest.map(
        operator.add, {"n": {"p": 1, "q": 2}}, {"n": collections.OrderedDict(q=200, p=100)}
    )
    assert summed == {"n": {"p": 101, "q": 202}}
    calls = []
    assert list(nest.map(calls.append, {"rew": 0, "act": 1})) == ["rew", "act"]
    assert calls == [1, 0]
    assert nest.map_with_path(lambda p, x, y: (p, x + y), Point(1, [2]), Point(3, [4])) == Point(
        (("y",), 4), [(("x", 0), 6)]
    )


def test_is_leaf_keeps_parts_whole():
    def is_tuple(part):
        return isinstance(part, tuple)

    assert nest.leaves({"a": (1, 2), "b": [3]}, is_leaf=is_tuple) == [(1, 2), 3]
    assert nest.map(operator.add, [(1,)], [(2, 3)], is_leaf=is_tuple) == [(1, 2, 3)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"s": {"w": 2}, "t": [1]}, "at s: nest 1 lacks 'u' and has 'w', unlike nest 0"),
        ({"s": {"u": 2}, "t": [1, 2]}, "at t: nest 1 has length 2, but nest 0 has length 1"),
        ({"s": {"u": 2}, "t": (1,)}, "at t: nest 1 has a tuple, but nest 0 has a list"),
        ({"s": None, "t": [1]}, "at s: nest 1 has None, but nest 0 has a dict"),
        ({"s": {"u": []}, "t": [1]}, "at s.u: nest 1 has a list, but nest 0 has a leaf"),
        (
            collections.defaultdict(dict, t=[1], x=0),
            "at <root>: nest 1 lacks 's' and has 'x', unlike nest 0",
        ),
    ],
)
def test_a_mismatch_names_its_place_before_any_call(other, message):
    calls = []
    with pytest.raises(pa.NestError) as caught:
        nest.map(calls.append, {"s": {"u": 1}, "t": [0]}, other)
    assert (str(caught.value), calls) == (message, [])


def test_a_registered_class_is_a_node_whose_own_data_must_agree():
    assert vars(nest.map(abs, Tagged(["t"], -1))) == {"tag": ["t"], "value": 1}
    assert hash(nest.structure(Tagged(["t"], 1))) == hash(nest.structure(Tagged(["t"], 2)))
    with pytest.raises(pa.NestError, match="other static data"):
        nest.assert_same_structure(Tagged(1, 0), Tagged(True, 0))
    for cls in (Tagged, dict, np.ndarray, "name"):
        with pytest.raises(pa.NestError):
            nest.register(cls, iter, zip)


@pytest.mark.parametrize("leaves", [[1], [1, 2, 3]])
def test_unflatten_counts_its_leaves(leaves):
    with pytest.raises(pa.NestError, match=f"has 2 leaves, but {len(leaves)} were given"):
        nest.unflatten(nest.structure([0, {"a": 0}]), leaves)
    with pytest.raises(pa.NestError, match="pack_sequence_as"):
        nest.unflatten([0, 0], leaves)


def test_200_levels_work_and_more_or_a_cycle_is_an_error():
    limit = deep(200)
    assert nest.map(operator.add, limit, limit) == limit
    assert pickle.loads(pickle.dumps(nest.structure(limit))) == nest.structure(limit)
    assert hash(nest.structure(limit)) == hash(nest.structure(deep(200)))
    assert nest.prune(limit, limit) == limit
    cycle = {"next": []}
    cycle["next"] += [cycle, cycle]
    for tree in (deep(201), deep(100_000), cycle):
        for call in (nest.flatten, nest.ravel, pa.convert, lambda t: nest.stack([limit, t])):
            with pytest.raises(pa.NestError, match="more than 200 levels"):
                call(tree)


def test_prune_drops_only_the_keys_that_the_template_lacks():
    tree = collections.OrderedDict(z=Point({"a": 1, "b": 2}, [3]), extra=0, k={"all": 4})
    pruned = nest.prune({"k": 0, "z": Point({"b": 0}, 0)}, tree)
    assert repr(pruned) == repr(collections.OrderedDict(z=Point({"b": 2}, [3]), k={"all": 4}))
    with pytest.raises(pa.NestError, match="at k: the nest lacks 'some', unlike the template"):
        nest.prune({"k": {"some": 0}}, tree)


def test_a_variable_stands_for_its_array_and_one_held_twice_is_one_leaf():
    shared = pa.variable([1.0], name="w")
    tied = {"a": shared, "b": [shared]}
    assert nest.flatten_with_paths(tied) == [(("a",), shared.value)]
    shapes = nest.map(np.shape, tied)
    assert shapes["a"] is shapes["b"][0]
    assert (shapes["a"].value, shapes["a"].name, nest.leaves(shapes)) == ((1,), "w", [(1,)])
    assert nest.map(operator.add, {"a": 1, "b": [2]}, tied) == {"a": [2], "b": [[3]]}
    assert len(nest.leaves([shared.value, shared.value])) == 2
    with pytest.raises(pa.NestError, match=r"at b\[0\]: .* two values"):
        nest.map(operator.add, tied, {"a": 1, "b": [2]})
