"""What TensorFlow and JAX have besides plain arrays, and the scopes that they work in.

Nothing here needs torch, so it runs with the oldest supported releases too.
"""

import copy

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from support import BACKENDS, plain
from tensorflow.python.framework.weak_tensor import WeakTensor

import polyarray as pa
from polyarray import nest
from polyarray_tf._dlpack import Producer

ROWS = np.arange(16, dtype=np.float32).reshape(8, 2)
BATCH = pa.schema_of(ROWS, [pa.BATCH])
OTHERS = [name for name in BACKENDS if name != "tensorflow"]


class Holder(pa.Module):
    def __init__(self, value):
        self.value = value


class Masked(tf.experimental.ExtensionType):
    values: tf.Tensor


@pytest.fixture(scope="module")
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(params=["keras", "weak"])
def dense(request):
    values = tf.constant([1.0, 2.0])
    return keras.Variable(values) if request.param == "keras" else WeakTensor.from_tensor(values)


def test_what_counts_as_a_tensor_converts_and_is_saved(tmp_path, dense, backend):
    assert pa.device_of(dense) == "cpu:0"
    for converted in (pa.convert(dense, backend), pa.convert(Holder(dense), backend).value):
        assert (pa.backend_of(converted).name, plain(converted)) == (backend, [1, 2])
    assert plain(pa.convert(dense, backend, dtype="float16", device="cpu")) == [1, 2]
    pa.save(tmp_path / "m", Holder(dense))
    assert pa.load(tmp_path / "m").value.tolist() == [1, 2]
    assert plain(pa.load(tmp_path / "m", like=Holder(dense)).value) == [1, 2]


def test_what_counts_as_a_tensor_is_batched_and_transformed(dense):
    def total(x):
        return pa.array_namespace(x).sum(x * x)

    pa.schema_of(np.zeros(2, np.float32)).validate(dense)
    assert pa.convert(dense, "tensorflow") is dense
    assert pa.device_of(pa.to_device(dense, "cpu:1")) == "cpu:1"
    assert plain(nest.stack([dense, dense])) == [[1, 2], [1, 2]]
    assert plain(nest.take(dense, [1])) == [2]
    assert plain(nest.ravel([dense, dense])[0]) == [1, 2, 1, 2]
    assert plain([total(dense), pa.jit(total)(dense), pa.grad(total)(dense)]) == [5, 5, [2, 4]]


def test_a_keras_variable_is_read_anew_by_each_call():
    holder, double = Holder(keras.Variable([1.0])), pa.jit(lambda holder: holder.value * 2)
    before = pa.convert(holder, "numpy").value, double(holder)
    holder.value.assign([5.0])
    assert plain([*before, double(holder)]) == [[1], [2], [10]]


@pytest.mark.parametrize(
    "make",
    [
        lambda _: tf.ragged.constant([[1.0], [2.0, 3.0]]),
        lambda _: tf.sparse.from_dense([1.0, 0.0]),
        lambda _: tf.IndexedSlices(tf.ones([1, 2]), tf.constant([0])),
        lambda _: tf.TensorArray(tf.float32, 1),
        lambda _: Masked(tf.ones(2)),
        lambda x: x.experimental_distribute_values_from_function(lambda _: tf.ones(1)),
    ],
)
def test_an_irregular_tensor_stays_in_tensorflow(strategy, make):
    value = make(strategy)
    assert pa.convert({"x": value}, "tensorflow")["x"] is value
    for target in OTHERS:
        for tree, path in [({"a": 1, "b": [value]}, r"b\[0\]"), (Holder(value), "value")]:
            with pytest.raises(pa.ConversionError, match=f"at {path}: .*{type(value).__name__}"):
                pa.convert(tree, target)
        with pytest.raises(pa.ConversionError, match=f"can't go to {target}; .* with"):
            pa.convert(value, target)


def test_a_mirrored_variable_stays_mirrored_outside_its_scope(tmp_path, strategy):
    with strategy.scope():
        holder = Holder(pa.variable([1.0, 2.0], backend="tensorflow"))
    pa.save(tmp_path / "m", holder)
    holder.value.assign([3, 4])
    for result, expected in [
        (pa.load(tmp_path / "m", like=holder), [1, 2]),
        (copy.deepcopy(holder), [3, 4]),
        (pa.convert(holder, "tensorflow", copy=True), [3, 4]),
        (pa.convert(holder, "tensorflow", dtype="float64"), [3, 4]),
    ]:
        native = result.value.value
        assert native is not holder.value.value
        assert (native.distribute_strategy, native.trainable) == (strategy, True)
        assert plain(strategy.experimental_local_results(native)) == (expected, expected)
    assert not isinstance(pa.to_device(holder, "cpu:2").value.value, type(native))


def test_a_tensor_is_offered_by_dlpack_whatever_stream_is_named():
    producer = Producer(tf.constant(ROWS))
    assert producer.__dlpack_device__() == ROWS.__dlpack_device__()
    assert plain(tf.experimental.dlpack.from_dlpack(producer.__dlpack__(stream=1))) == ROWS.tolist()
    for name in set(OTHERS) - {"numpy"}:
        assert plain(pa.get_backend(name).from_dlpack(producer)) == ROWS.tolist()


def test_a_range_of_an_unknown_size_is_an_error_on_tensorflow():
    xp = pa.get_backend("tensorflow").xp
    with pytest.raises(TypeError, match=r"use tf\.shape"):
        pa.trace(lambda x: xp.arange(x.shape[0]), BATCH, backend="tensorflow")


@pytest.fixture(params=["Explicit", "Auto"])
def mesh(request):
    return jax.make_mesh((4,), ("x",), axis_types=(getattr(jax.sharding.AxisType, request.param),))


def under(mesh):
    return (getattr(jax, "set_mesh", None) or jax.sharding.use_mesh)(mesh)


def test_a_trace_made_under_a_mesh_runs_in_it_and_outside(mesh):
    calls = []
    spread = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    sharded = jax.device_put(ROWS, spread)
    with under(mesh):
        holder = Holder(pa.variable(2.0, backend="jax"))
        double = pa.trace(lambda x: calls.append(1) or x * 2, BATCH, backend="jax")
        scale = pa.trace(lambda x: x * holder.value.value, BATCH, backend="jax")
        results = [double(ROWS), double(sharded), scale(ROWS), scale(sharded)]
        assert plain(double(ROWS[:3])) == (2 * ROWS[:3]).tolist()
    assert plain([*results, double(ROWS)]) == [(2 * ROWS).tolist()] * 5
    assert results[1].sharding.is_equivalent_to(spread, 2)
    assert len(calls) == 1


def test_a_traced_function_may_name_the_axes_of_the_mesh(mesh):
    rows = jax.sharding.PartitionSpec("x")

    def spread(x):
        if mesh.axis_types[0] == jax.sharding.AxisType.Auto:
            return jax.lax.with_sharding_constraint(x, rows)
        return jax.lax.broadcast_in_dim(x, x.shape, (0, 1), out_sharding=rows)

    with under(mesh):
        result = pa.trace(spread, pa.schema_of(ROWS), backend="jax")(ROWS)
        with pytest.raises(ZeroDivisionError):
            pa.trace(lambda x: x + 1 // 0, BATCH, backend="jax")
    assert (plain(result), len(result.sharding.device_set)) == (ROWS.tolist(), 4)


def test_what_is_exported_under_a_mesh_runs_without_it(tmp_path, mesh):
    with under(mesh):
        pa.export(lambda x: x * 2, tmp_path / "f", BATCH, backend="jax")
    loaded = jax.export.deserialize(bytearray((tmp_path / "f").read_bytes()))
    assert plain(loaded.call(ROWS)) == (2 * ROWS).tolist()
