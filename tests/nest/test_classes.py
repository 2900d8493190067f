"""Users' own classes in a nest: container subclasses, namesakes, odd metaclasses, dropped ones."""

import collections
import pickle

import numpy as np
import pytest
from support import BACKENDS, plain, run

import polyarray as pa
from polyarray import nest

X = np.float32([1, 2])


class Table(collections.UserDict):
    pass


class Sourced(dict):
    def __init__(self, items):
        super().__init__(items)
        self.source, self.kinds = "unknown", [type(x) for x in self.values()]


class Mirror(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


class Rows(list):
    pass


class Slotted(list):
    __slots__ = ("source",)


class Pair(collections.namedtuple("Pair", "a")):
    pass


CONTAINERS = [
    lambda: Table(a=X),
    lambda: Sourced({"a": X}),
    lambda: collections.OrderedDict(a=X),
    lambda: Rows([X]),
    lambda: Slotted([X]),
    lambda: Pair(X),
]


@pytest.mark.parametrize("make", CONTAINERS)
def test_a_subclass_keeps_its_attributes_wherever_it_is_rebuilt(make, backend, tmp_path):
    tree = make()
    tree.source = "replay"
    pa.save(tmp_path / "tree", tree)
    converted = pa.convert(tree, backend)
    results = [
        converted,
        nest.map(abs, tree),
        nest.unstack(nest.stack([tree, make()]))[0],
        nest.prune(make(), tree),
        nest.unflatten(pickle.loads(pickle.dumps(nest.structure(tree))), [X]),
        pa.schema_of(tree).cast(tree),
        pa.jit(lambda x: x)(converted),
        pa.vmap(lambda x: x)(converted),
        pa.load(tmp_path / "tree"),
    ]
    for result in results:
        assert (type(result), result.source, plain(nest.leaves(result))) == (
            type(tree),
            "replay",
            [[1, 2]],
        )
    assert nest.structure(tree) == nest.structure(make())


def test_what_a_constructor_derives_follows_the_new_contents():
    assert nest.map(str, Sourced({"a": X})).kinds == [str]
    assert nest.map(abs, Mirror({"a": -1})).a == 1
    assert nest.map(abs, Table(a=-1)).data == {"a": 1}


def test_an_attribute_that_a_file_cannot_hold_is_refused_unless_skipped(tmp_path):
    tree = Table(a=X)
    tree.source = iter([])
    with pytest.raises(pa.CheckpointError, match=r"at rows\.source: "):
        pa.save(tmp_path / "tree", {"rows": tree})
    pa.save(tmp_path / "tree", {"rows": tree}, skip="rows.source")
    assert pa.load(tmp_path / "tree", like={"rows": tree})["rows"].source is tree.source
    assert plain(pa.load(tmp_path / "tree")) == {"rows": {"a": [1, 2]}}


def test_a_mapping_may_be_named_space():
    space = type("Space", (dict,), {"sample": None})
    assert nest.leaves(space(a=1)) == [1]


@pytest.mark.parametrize("error", [KeyError, RuntimeError])
def test_a_metaclass_that_raises_harms_nothing(backend, error):
    class Odd(type):
        def __getattr__(cls, name):
            raise error(name)

    leaf = Odd("Leaf", (), {})()
    pa.get_backend(backend)
    assert nest.leaves([leaf, Odd("Row", (tuple,), {})([1])]) == [leaf, 1]
    assert [pa.get_backend(name).name for name in BACKENDS] == BACKENDS


def test_a_new_variable_takes_the_place_of_the_old_one(backend):
    old = pa.variable([1.0], name="old", backend=backend)
    tree = nest.map(lambda x: pa.variable(x, name="new", backend=backend), {"a": old, "b": old})
    assert tree["a"] is tree["b"]
    assert (tree["a"].name, plain(tree["a"].value), type(tree["a"].value)) == (
        "new",
        [1],
        type(old.value),
    )


def test_a_message_tells_namesakes_apart():
    first, again = [collections.namedtuple("Step", "x", module="envs") for _ in range(2)]
    other = collections.namedtuple("Step", "x", module="agents")
    with pytest.raises(pa.NestError, match="has an agents.Step, but the first has an envs.Step"):
        nest.assert_same_structure(first(1), other(1))
    with pytest.raises(pa.SchemaError, match="another class named envs.Step .was it defined twice"):
        pa.schema_of(first(X)).validate(again(X))


def test_classes_and_functions_that_are_dropped_are_freed():
    code = """
        import collections, gc, weakref, numpy as np, polyarray as pa
        def use(cls):
            module = pa.Module()
            module.part = cls(1) if issubclass(cls, tuple) else cls()
            module.act = act = lambda x: x
            pa.jit(lambda *given: given)(pa.convert(module), module.part, np.ones(1))
            return weakref.ref(cls), weakref.ref(act)
        bases = [pa.Module, pa.Object, dict, object, collections.namedtuple("Step", "x")]
        references = [x for n in range(550) for x in use(type("C", (bases[n % 5],), {}))]
        gc.collect()
        print(sum(reference() is not None for reference in references))
    """
    assert run(code) == "0"
