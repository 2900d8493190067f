"""Rows under each transform, and the traps of each framework's in-place writes."""

import functools

import array_api_compat
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from support import f32, host, native_jit, plain

import polyarray as pa
from polyarray import nest

X = np.float32([[1, 2], [3, 4], [5, 6]])


class Scale(pa.Module):
    def __init__(self, w):
        self.w = w


def updates(x, i):
    """Use everything that changes rows, with `i` a 0-d index."""
    xp = pa.array_namespace(x)
    tree = {"x": x, "h": None}
    row = nest.take(tree, i)
    moved = nest.put(tree, i, nest.put(row, [0], {"x": x[0, :1] * 7, "h": None}))
    summed = nest.put(x, xp.stack([i, i]), x[:2, :] ** 2, add=True)
    across = nest.put(x, i % 2, x[:, 0] * 3, axis=1)
    chosen = nest.where(x[:, 0] > 2, moved, nest.where([True, False, True], 2, tree))
    scaled = nest.replace(Scale(chosen["x"]), {"w": summed * across}).w
    padded, mask = nest.stack_padded([{"x": x}, {"x": x[:1, :] * 2}], fill=1)
    filled = nest.stack([{"x": x}, {}], fill=3)
    return (
        chosen["x"] + scaled + xp.sum(nest.where(mask, padded, filled)["x"] * filled["x"], axis=0)
    )


def total(x, i):
    return pa.array_namespace(x).sum(updates(x, i))


def by_differences(i):
    """The function is a cubic, for which this stencil is exact."""
    steps = np.eye(6).reshape(6, 3, 2) / 8
    at = [[total(X + k * step, np.int32(i)) for k in (-2, -1, 1, 2)] for step in steps]
    return (np.array(at) @ [1, -8, 8, -1] * 8 / 12).reshape(3, 2)


def test_updates_agree_with_numpy_under_every_transform(framework):
    x, i = pa.convert([X, np.int32(-1)], framework)
    expected, gradient = updates(X, np.int32(-1)).tolist(), by_differences(-1)
    schemas = pa.VariableSchema([3, 2], "float32"), pa.VariableSchema([], "int32")
    # Eagerly, JAX would compile each of some hundred operations on its own.
    run = jax.jit if framework == "jax" else lambda fn: fn
    for fn in (
        run(updates),
        pa.jit(updates, fuse=framework == "tensorflow"),
        pa.trace(updates, *schemas, backend=framework),
        native_jit(framework, updates),
    ):
        assert plain(fn(x, i)) == expected
    for fn in (run(pa.grad(total)), pa.jit(pa.grad(total), fuse=False)):
        np.testing.assert_allclose(host(fn(x, i)), gradient, rtol=1e-5)
    xs, rows = np.stack([X, X * 2]), np.int32([-1, 0])
    for axes, arguments in [
        ((0, 0), (xs, rows)),
        ((None, 0), (X, rows)),
        ((0, None), (xs, rows[0])),
    ]:
        mapped = pa.vmap(updates, axes)
        assert plain(run(mapped)(*pa.convert(arguments, framework))) == mapped(*arguments).tolist()


def test_put_and_where_keep_a_named_size_open(framework):
    def reset(x, done, i):
        return nest.where(done, 0, nest.put(x, i, nest.take(x, i) + 10))

    shapes = [([pa.BATCH, 2], "float32"), ([pa.BATCH], "bool"), ([], "int32")]
    traced = pa.trace(reset, *[pa.VariableSchema(*shape) for shape in shapes], backend=framework)
    for size in (2, 3):
        arguments = X[:size], np.arange(size) == 0, np.int32(-1)
        assert plain(traced(*arguments)) == reset(*arguments).tolist()


def test_the_value_that_where_drops_leaks_into_no_gradient(framework):
    def loss(x):
        dropped = pa.convert(np.full((3, 2), np.nan, np.float32), framework)
        return pa.array_namespace(x).sum(nest.where([True] * 3, x * 2, x + dropped))

    assert plain(pa.grad(loss)(pa.convert(X, framework))) == [[2, 2]] * 3


OUT_OF_RANGE = [np.int32(3), np.int32(-4), np.int8(-6), np.uint32(2**32 - 1), np.int64(2**32 + 1)]


@pytest.mark.parametrize("fuse", [False, True])
def test_a_traced_index_out_of_range_touches_no_other_row(framework, fuse):
    raises = framework == "torch" or (framework == "tensorflow" and not fuse)
    jit = functools.partial(pa.jit, fuse=fuse)
    take, put = jit(nest.take), jit(lambda x, i, add: nest.put(x, i, f32(2) + 9, add=add))
    with jax.enable_x64(True):
        for index in OUT_OF_RANGE:
            x, i = pa.convert([X, index], framework)
            for fn, arguments in [(take, ()), (put, (False,)), (put, (True,))]:
                if raises:
                    with pytest.raises((IndexError, RuntimeError, tf.errors.InvalidArgumentError)):
                        fn(x, i, *arguments)
                elif fn is take:
                    assert np.isnan(host(fn(x, i))).all()
                else:
                    assert plain(fn(x, i, *arguments)) == X.tolist()


def test_a_traced_mask_points_to_where(framework):
    with pytest.raises(pa.NestError, match="use nest.where"):
        pa.jit(lambda x: nest.put(x, x > 0, x), fuse=False)(pa.convert(f32(2), framework))


def address(variable):
    return pa.convert(variable.value, "numpy", copy=False).ctypes.data


def test_neither_call_moves_a_new_buffer(framework):
    buffer = pa.VariableSchema([50_000, 2], "float32").variable(trainable=False, backend=framework)
    rows, start = pa.convert(np.int32([0, 2]), framework), address(buffer)
    sample = pa.jit(nest.take, fuse=False)
    for n in range(3):
        pa.assign(buffer, X[n], at=n)
        for batch in (nest.take(buffer, rows), sample(buffer, rows), nest.take(buffer, 0)):
            assert host(batch).any()
        assert address(buffer) == start
    assert plain(buffer.value[:3]) == X.tolist()


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_a_buffer_stays_on_its_device(name):
    devices = ["cpu:1", "cpu:2"]
    schema = pa.VariableSchema([50_000, 2], "float32")
    buffer = [schema.variable(backend=name, device=device) for device in devices]
    pa.assign(buffer, [pa.convert(X[0], name, device="cpu:3"), X[1]], at=1)
    assert [x.device for x in buffer] == devices
    assert plain(nest.leaves(nest.take(buffer, [1]))) == [[[1, 2]], [[3, 4]]]


def test_jax_results_stay_on_their_device():
    x = pa.convert(X, "jax", device="cpu:2")
    for result in (
        nest.put(x, 0, pa.convert(X[1], "jax", device="cpu:1")),
        nest.where([True] * 3, 0, x),
        nest.stack([x, x]),
        nest.stack([None, x], fill=0),
        nest.concatenate([x, x]),
        nest.unstack(x),
        nest.stack_padded([x, x[:1]]),
    ):
        assert {(pa.device_of(y), y.committed) for y in nest.leaves(result)} == {("cpu:2", True)}
    assert not nest.stack(nest.unstack(jnp.asarray(X))).committed


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_a_sharded_buffer_stays_sharded(axis_type):
    mesh = jax.make_mesh((4,), ("rows",), (getattr(jax.sharding.AxisType, axis_type),))
    sharding = jax.NamedSharding(mesh, jax.P("rows"))
    buffer = pa.variable(f32(4, 2), backend="jax", device=sharding)
    pa.assign(buffer, jnp.asarray(X), at=slice(1, None))
    assert buffer.device.is_equivalent_to(sharding, 2)
    assert plain(buffer.value) == [[0, 0], *X.tolist()]


def test_a_jax_buffer_is_not_written_from_a_trace():
    buffer = pa.variable(f32(2), backend="jax")
    for fn in (
        jax.jit(lambda x: pa.assign(buffer, 1.0, at=0)),
        jax.jit(lambda x: pa.assign(buffer, 1.0, at=x.astype(int))),
        jax.grad(lambda x: pa.assign(buffer, x, at=0) or x),
    ):
        with pytest.raises(pa.BackendError, match="must be pure"):
            fn(1.0)
    assert plain(buffer.value) == [0, 0]


@pytest.mark.parametrize(
    ("name", "compiled"),
    [
        ("tensorflow", tf.function),
        ("tensorflow", tf.function(jit_compile=True)),
        ("torch", torch.compile),
    ],
)
def test_a_frameworks_own_variable_is_written_in_its_own_compiled_function(name, compiled):
    buffer = pa.variable(f32(3, 2), trainable=False, backend=name)
    native, write = buffer.value, compiled(lambda x, i: pa.assign(buffer, x, at=i))
    for row in (0, -1):
        write(*pa.convert([X[row], np.int32(row)], name))
    assert (buffer.value is native, plain(native)) == (True, [[1, 2], [0, 0], [5, 6]])


def test_rows_of_a_torch_model_are_written_without_history():
    table = torch.nn.Embedding(3, 2)
    stale = (table.weight**2).sum()
    pa.assign(table, {"weight": table.weight[[2, 0]] * 0 + 1}, at=[0, 1])
    assert (table.weight.is_leaf, table.weight[:2].tolist()) == (True, [[1, 1]] * 2)
    frozen = pa.variable(X, trainable=False, backend="torch")
    for loss, target in [(stale, None), ((frozen.value * table.weight).sum(), frozen)]:
        if target:
            pa.assign(target, X[0], at=1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_assignment_copies_values_that_overlap_its_target(framework):
    memory = pa.convert(np.float32(np.arange(32)), "torch", copy=True)
    target = [pa.variable(f32(16), backend=framework) for _ in range(2)]
    if framework == "torch":
        target[0].value.data, target[1].value.data = memory[16:], memory[:16]
    views = [torch.from_numpy(half) for half in np.split(memory.numpy(), 2)]
    pa.assign(target, pa.convert(views, framework, copy=False))
    found = plain(nest.leaves(target))
    assert found == [list(range(16)), list(range(16, 32))]
    memory += framework != "torch"
    assert plain(nest.leaves(target)) == found


def test_assignment_sees_an_overlap_that_an_earlier_one_did_not_have():
    target = [pa.variable(f32(4), backend="torch") for _ in range(2)]
    for start in (8, 8, 1, 3, 4, 0):
        memory = torch.arange(16.0)
        target[0].value.data = memory[:4]
        values = [torch.full([4], -1.0), memory[start : start + 4]]
        expected = plain(values)
        pa.assign(target, values)
        assert plain(nest.leaves(target)) == expected


def test_a_new_length_costs_jax_no_compilation(caplog):
    def round_trip(length):
        rows = np.float32(np.arange(length * 3).reshape(length, 3))
        items = nest.unstack(pa.convert(rows, "jax"))
        assert plain(nest.stack(items)) == rows.tolist()
        assert plain(nest.unstack(nest.stack(items, 1), 1)) == rows.tolist()
        joined = nest.concatenate(items)
        assert plain(nest.stack_padded([items[0], joined])[0])[1] == rows.ravel().tolist()

    with jax.log_compiles():
        round_trip(5)
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text
        caplog.clear()
        for length in (2, 32, 33, 70):
            round_trip(length)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("dtype", ["bool", "float16", "bfloat16", "int4", "complex64"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_jax_joins_any_dtype_and_shape_through_the_host(dtype, shape):
    expected = (np.arange(3 * int(np.prod(shape))) % 5).astype(dtype).reshape(*shape, 3)
    items = nest.unstack(pa.convert(expected, "jax"), -1)
    for axis in (0, -1):
        found = host(nest.stack(items, axis))
        np.testing.assert_array_equal(found, np.moveaxis(expected, -1, axis), strict=True)


def test_jax_stacks_long_lists_of_traced_arrays_keys_and_large_rows():
    def loss(x):
        return jnp.sum(nest.stack([x * n for n in range(70)], -1) * jnp.arange(70))

    assert plain(jax.grad(loss)(jnp.ones(2))) == [sum(n * n for n in range(70))] * 2
    keys = jax.random.split(jax.random.key(0), 3)
    chosen = nest.where([True, False, True], keys, nest.put(keys, 1, keys[0]))
    assert (nest.stack(nest.unstack(chosen)) == keys[jnp.array([0, 0, 2])]).all()
    images = np.float32(np.arange(3 * 2**13).reshape(3, -1))
    assert plain(nest.stack(nest.unstack(jnp.asarray(images)))) == images.tolist()


def test_rows_move_under_a_transfer_guard():
    buffer = pa.variable(f32(3, 2), backend="jax")
    with jax.transfer_guard("disallow"):
        pa.assign(buffer, X[1], at=1)
        assert plain(nest.stack(nest.unstack(nest.take(buffer.value, [1])))) == [[3, 4]]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_take_along_axis_takes_any_integers(framework, dtype):
    def chosen(q, actions):
        return pa.array_namespace(q).take_along_axis(q, actions, axis=1)

    for actions in (np.array([[1], [0], [1]], dtype), np.array([[1, 0, 1]], dtype)):
        for fn in (chosen, pa.jit(chosen, fuse=False), native_jit(framework, chosen)):
            found = fn(*pa.convert([X, actions], framework))
            assert plain(found) == np.take_along_axis(X, actions, 1).tolist()


def test_take_along_axis_on_torch_wraps_no_index_around():
    xp, x = pa.get_backend("torch").xp, torch.tensor(X)
    assert xp.take_along_axis(x, torch.tensor([[-3, -1]]), axis=0).tolist() == [[1, 6]]
    for index in (3, -4):
        with pytest.raises(RuntimeError, match="out of bounds"):
            xp.take_along_axis(x, torch.tensor([[index]]), axis=0)
    assert array_api_compat.is_torch_namespace(xp)


def collect(start, rewards, scale):
    """Fill a buffer and keep a running total in a scan, resetting the total as episodes end."""

    def step(carry, reward):
        buffer, memory, time = carry
        buffer = nest.put(buffer, time % 3, {"r": reward * scale + memory.w.value})
        grown = nest.replace(memory, {"w": memory.w.value + nest.take(buffer, time % 3)["r"]})
        return (buffer, nest.where(reward[0] > 4, 0, grown), time + 1), grown.w.value

    (buffer, _, _), totals = pa.scan(step, ({"r": rewards[:3, :] * 0}, start, 0), rewards)
    added = pa.cond(
        scale > 0, lambda x: nest.put(x, [0, 0], totals[:2, :], add=True), abs, buffer["r"]
    )
    return pa.array_namespace(added).sum(added) + totals[-1, 0]


def test_updates_work_inside_loops(framework):
    start, rewards, scale = Scale(pa.variable([1.0, 2.0])), np.concatenate([X, X]), np.float32(2)
    expected = collect(start, rewards, scale)
    slopes = [
        collect(nest.map(w.__add__, start), rewards, scale) - expected for w in np.eye(2, dtype="f")
    ]
    arguments = pa.convert((start, rewards, scale), framework)
    both = pa.value_and_grad(collect)
    for fn in (both, pa.jit(both, fuse=False)):
        value, gradient = fn(*arguments)
        assert (plain(value), plain(gradient.w.value)) == (expected, slopes)
    batch = nest.stack([arguments[1], arguments[1] * 2])
    mapped = pa.jit(pa.vmap(collect, (None, 0, None)), fuse=False)(
        arguments[0], batch, arguments[2]
    )
    assert plain(mapped) == [expected, collect(start, rewards * 2, scale)]


def test_put_works_in_a_while_loop_and_in_forward_mode(framework):
    def doubled(x):
        def step(carry):
            return carry[0] + 1, nest.put(carry[1], carry[0], nest.take(carry[1], carry[0]) * 2)

        return pa.while_loop(lambda carry: carry[0] < 2, step, (0, x))[1]

    def masked(x):
        return nest.where(x[:, 0] > 4, 0, nest.put(x, [0], x[2:, :] ** 2))

    x = pa.convert(X, framework)
    assert plain(pa.jit(doubled, fuse=False)(x)) == [[2, 4], [6, 8], [5, 6]]
    assert plain(pa.jvp(masked, (x,), (x * 0 + 1,))[1]) == [[10, 12], [1, 1], [0, 0]]
