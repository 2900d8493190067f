"""Nests with the frameworks' own containers, gradients and traces."""

import collections
import dataclasses
import operator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch
from support import f32, host, native_jit, plain
from tensordict import TensorDict

import polyarray as pa
from polyarray import nest

Point = collections.namedtuple("Point", "y x")


@dataclasses.dataclass(frozen=True)
class Record:
    value: object


class Tagged:
    def __init__(self, value, tag="t"):
        self.value, self.tag = value, tag


nest.register(Tagged, lambda t: ((t.value,), t.tag), lambda tag, parts: Tagged(parts[0], tag))


def test_an_optax_state_is_a_nest():
    optimizer = optax.adam(0.1)
    weights = {"w": jnp.ones(2)}
    state = optimizer.init(weights)
    assert [path for path, _ in nest.flatten_with_paths(state)][1] == (0, "mu", "w")
    restored = pa.convert(pa.convert(nest.unstack(nest.stack([state] * 2))[0], "torch"), "jax")
    assert plain(optimizer.update(weights, restored)) == plain(optimizer.update(weights, state))


def test_an_equinox_model_keeps_its_static_fields():
    models = [eqx.nn.Linear(2, 3, key=jax.random.key(seed)) for seed in (0, 1)]
    assert [path for path, _ in nest.flatten_with_paths(models[0])] == [("weight",), ("bias",)]
    second = nest.take(nest.stack(models), 1)
    assert (second.in_features, plain(second(jnp.ones(2)))) == (2, plain(models[1](jnp.ones(2))))
    with pytest.raises(pa.NestError, match="other static data"):
        nest.stack([models[0], eqx.nn.Linear(2, 4, key=jax.random.key(0))])


def test_a_tensordict_is_matched_by_key_and_keeps_its_batch_size():
    first = TensorDict({"b": torch.ones(3), "a": {"c": torch.zeros(3, 2)}}, batch_size=[3])
    second = TensorDict({"a": {"c": torch.ones(3, 2)}, "b": torch.ones(3) * 5}, batch_size=[3])
    assert [path for path, _ in nest.flatten_with_paths(first)] == [("a", "c"), ("b",)]
    assert nest.structure(first) == nest.structure(second)
    total = nest.map(operator.add, first, second)
    assert (list(total.keys()), total.batch_size, total["b"].tolist()) == (
        ["b", "a"],
        (3,),
        [6] * 3,
    )
    assert nest.stack([first, second])["a", "c"].shape == (2, 3, 2)
    assert nest.concatenate([first, second]).batch_size == (6,)
    pruned = nest.prune({"b": 0}, first)
    assert (list(pruned.keys()), pruned.batch_size, len(first.keys())) == (["b"], (3,), 2)
    assert pa.schema_of(first, [pa.BATCH]).validate(second) == {"batch": 3}
    with pytest.raises(pa.NestError, match="TensorDict"):
        nest.map(lambda x: None, first)


def test_a_frameworks_registration_wins_even_when_it_comes_late():
    @dataclasses.dataclass
    class Late:
        value: object
        label: str

    assert nest.leaves(Late(1, "a")) == [1, "a"]
    jax.tree_util.register_dataclass(Late, ["value"], ["label"])
    assert nest.map(operator.neg, Late(1, "a")) == Late(-1, "a")


def test_the_standard_librarys_containers_follow_polyarrays_rules():
    queue = collections.deque([1])
    assert nest.leaves([collections.OrderedDict(b=1, a=None), queue]) == [None, 1, queue]


def test_the_containers_of_a_tf_module_count_as_what_they_wrap():
    module = tf.Module()
    module.parts = {"b": [1, 2], "a": (3, [4])}
    assert nest.map(operator.add, {"a": (0, [0]), "b": [0, 0]}, module.parts) == module.parts
    assert type(nest.map(abs, module.parts)["b"]) is list


def test_a_registered_class_is_a_node_to_the_frameworks(framework):
    given = Tagged(pa.convert(np.float32([1]), framework), "mine")
    result = native_jit(framework, lambda t: Tagged(t.value + 1, t.tag))(given)
    assert (plain(result.value), result.tag) == ([2], "mine")
    assert jax.tree.leaves(Tagged(1)) == tf.nest.flatten(Tagged(1)) == [1]
    assert torch.utils._pytree.tree_leaves(Tagged(1)) == [1]


def everything(x):
    shared = {"z": Point(x, [x * 2]), 0: Record(x + 1), "t": Tagged(x), "n": None}
    tree = collections.OrderedDict(shared)
    leaves, structure = nest.flatten(tree)
    doubled = nest.map(lambda a, b: None if a is None else a + b, tree, shared)
    stacked = nest.stack([tree, doubled], axis=1)
    vector, unravel = nest.ravel(doubled)
    results = [
        nest.unflatten(structure, leaves),
        nest.map_with_path(lambda path, a: x * len(path), nest.prune({"z": 0}, shared)),
        nest.unstack(stacked, axis=1),
        nest.nest_unstack(tree, 2),
        nest.nest_stack([{"a": None}, {"a": x}]),
        nest.concatenate([tree, doubled]),
        nest.take(stacked, [1, 0], axis=1),
        nest.take(tree, 1),
        nest.take(tree, [True, False, True]),
        nest.take(tree, []),
        nest.stack([x, x > 1]),
        nest.stack([x[0] > 1, False]),
        nest.apply_over_list([tree, doubled], sum),
        nest.stack([{"x": x, "r": 1.0}, {"x": x, "r": 2.0}]),
        vector,
        unravel(vector + 1),
    ]
    return [leaf for leaf in nest.leaves(results) if leaf is not None]


def test_everything_works_under_the_frameworks_own_trace(framework):
    x = np.float32([1, 2, 3])
    assert plain(native_jit(framework, everything)(pa.convert(x, framework))) == plain(
        everything(x)
    )


def test_traced_indices_work(framework):
    take = native_jit(framework, lambda x, i: nest.take({"x": x}, i))
    assert plain(take(*pa.convert([np.float32([1, 2, 3]), np.int32([-1, 0])], framework))) == {
        "x": [3, 1]
    }


def test_batching_works_with_an_unknown_batch_size():
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def batch(x):
        both = nest.stack([{"x": x}, {"x": x}], axis=1)
        unravel = nest.ravel({"a": tf.zeros(1), "b": tf.zeros(())})[1]
        parts = nest.unstack(both, 1)
        return nest.take(nest.concatenate(parts), slice(1, None)), nest.take(both, 0), unravel(x)

    shapes = nest.map(np.shape, host(batch(f32(3, 2))))
    assert shapes == ({"x": (5, 2)}, {"x": (2, 2)}, {"a": (3, 1), "b": (3,)})


def test_gradients_flow_through_batching(framework):
    def loss(x):
        stacked = nest.stack([{"x": x}, {"x": x * 2}, {"x": f32(2)}])
        items = nest.nest_unstack(nest.take(stacked, [1, 0]), 1) + nest.unstack(stacked)[:1]
        vector, unravel = nest.ravel(nest.concatenate(items))
        return pa.array_namespace(x).sum(unravel(vector)["x"])

    assert plain(pa.grad(loss)(pa.convert(f32(2), framework))) == [3, 3]


def test_stacking_into_jax_refuses_a_value_that_would_wrap():
    with pytest.raises(pa.ConversionError, match=r"at time: .*JAX_ENABLE_X64"):
        nest.stack([{"time": 1_700_000_000_000}], backend="jax")


@pytest.mark.parametrize("batch", [(4, 3), (3, 3)])
def test_a_tensordict_loses_just_the_batch_axis_that_is_dropped(batch):
    inner = TensorDict({"y": torch.zeros(*batch, 3)}, batch)
    tree = TensorDict({"x": torch.zeros(*batch, 5), "inner": inner}, batch)
    for item in (nest.unstack(tree)[0], nest.take(tree, 1), nest.unstack(inner)[0]):
        assert item.batch_size == (3,)
    assert nest.take(tree, [0, 1]).batch_size == (2, 3)
    assert nest.map(lambda x: x.sum(-1), tree).batch_size == batch
