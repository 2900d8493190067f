"""Replay buffers: `pa.assign` with `at`, and `nest.take`."""

import concurrent.futures
import copy
import itertools
import pickle
import tracemalloc

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import BACKENDS, f32, host, plain

import polyarray as pa
from polyarray import nest

STEP = {"obs": f32(16), "act": (np.int8(0), None), "reward": f32(), "done": np.False_}


def new_buffer(backend, capacity=4):
    return pa.schema_of(STEP).batched(capacity).variable(trainable=False, backend=backend)


def step(n):
    return {"obs": f32(16) + n, "act": (np.int8(n), None), "reward": float(n), "done": n % 2 == 1}


def contents(buffer):
    return plain(nest.leaves(buffer))


def holding(*numbers):
    return contents(nest.stack(map(step, numbers)))


def test_a_buffer_holds_the_latest_steps_of_a_real_environment(backend):
    env, steps = gymnasium.make("CartPole-v1"), []
    fields = {"obs": pa.from_space(env.observation_space), "r": pa.VariableSchema([], "float32")}
    buffer = pa.NestSchema(fields).batched(3).variable(trainable=False, backend=backend)
    reused = env.reset(seed=0)[0]
    for time in range(5):
        reused[:], reward, *_ = env.step(0)
        pa.assign(buffer, {"obs": reused, "r": reward * time}, at=time % 3)
        steps.append({"obs": reused.copy(), "r": time})
    assert contents(nest.take(buffer, [2, 0, 1])) == contents(nest.stack(steps[2:]))


def test_any_series_of_writes_gives_what_numpy_would(backend):
    rows = st.one_of(
        st.integers(-4, 3),
        st.integers(0, 3).map(np.uint8),
        st.integers(0, 3).map(np.array),
        st.slices(4),
        st.lists(st.integers(0, 3), unique=True),
        st.lists(st.booleans(), min_size=4, max_size=4),
    )

    @settings(max_examples=15)
    @given(st.lists(st.tuples(rows, st.sampled_from(BACKENDS)), max_size=4))
    def law(writes):
        buffer, expected = new_buffer(backend), np.zeros(4, int)
        for n, (at, source) in enumerate(writes, 1):
            values = nest.take(nest.stack(map(step, range(4 * n, 4 * n + 4))), at)
            pa.assign(buffer, pa.convert(values, source), at=pa.convert(at, source))
            expected[at] = np.arange(4 * n, 4 * n + 4)[at]
        assert contents(buffer) == holding(*expected.tolist())

    law()


@pytest.mark.parametrize(
    ("at", "change", "message"),
    [
        (4, {}, r"at act\[0\]: index 4 is out of range for an axis of size 4"),
        (-5, {}, "index -5 is out of range"),
        (np.uint64(2**64 - 1), {}, "is out of range"),
        (2**64, {}, "is out of range"),
        (1.0, {}, "indices must be integers"),
        (True, {}, "indices must be integers"),
        ("1", {}, "indices must be integers"),
        (slice(0.5), {}, "a slice needs integers"),
        ([0, 1], {}, r"at act\[0\]: expected shape \(2,\) for 2 rows, found \(\)"),
        (0, {"reward": f32(1)}, r"at reward: expected shape \(\) for one row, found \(1,\)"),
        (0, {"obs": 0.0}, r"at obs: expected shape \(16,\)"),
        (0, {"obs": [0.0] * 15}, r"at obs: expected shape \(16,\)"),
        (0, {"reward": 1e39}, "at reward: the value 1e.39 doesn't fit in float32"),
        (0, {"reward": 1j}, "at reward: .* would drop the imaginary part"),
        (0, {"reward": "1"}, "at reward: expected numbers"),
        (0, {"reward": None}, "at reward: expected numbers for float32, found None"),
        (0, {"done": 2}, "at done: the value 2 doesn't fit in bool"),
        (0, {"act": (128, None)}, r"at act\[0\]: the value 128 doesn't fit in int8"),
        (0, {"act": (0.5, None)}, r"at act\[0\]: .* would drop the fraction"),
        (0, {"act": (0, 1.0)}, r"act\[1\] +the target has no Variable here"),
        (0, {"obs": np.ma.array(f32(16), mask=True)}, "at obs: a masked array would lose its mask"),
        (0, {"bonus": 1.0}, "bonus +the target has no such place"),
        (0, {"act": ()}, r"act\[0\] +missing"),
    ],
)
def test_a_bad_write_is_named_and_changes_nothing(backend, at, change, message):
    buffer = new_buffer(backend)
    pa.assign(buffer, step(1), at=0)
    with pytest.raises(pa.PolyarrayError, match=message):
        pa.assign(buffer, {**step(2), **change}, at=at)
    assert contents(buffer) == holding(1, 0, 0, 0)


def test_a_list_is_checked_at_every_write(backend):
    buffer = pa.variable(f32(2, 2), backend=backend)
    pa.assign(buffer, [f32(2), (0, 0)], at=range(2))
    pa.assign(buffer, [1, np.nan], at=0)
    with pytest.raises(pa.ConversionError, match="expected shape"):
        pa.assign(buffer, [3], at=0)
    np.testing.assert_array_equal(host(buffer.value), [[1, np.nan], [0, 0]])


def test_the_variables_must_have_the_same_rows(backend):
    short, long, scalar = [pa.variable(f32(*shape), backend=backend) for shape in [[2], [3], []]]
    with pytest.raises(pa.NestError, match="axis 0 has size 3 at b, but 2 at a"):
        pa.assign({"a": short, "b": long}, {"a": 1.0, "b": 1.0}, at=0)
    with pytest.raises(pa.NestError, match="at a: there is no axis 0"):
        pa.assign({"a": scalar}, {"a": 1.0}, at=0)
    with pytest.raises(pa.NestError, match="no Variables"):
        pa.assign({"a": f32(2)}, {"a": 1.0}, at=0)


@pytest.mark.parametrize("other", BACKENDS)
def test_a_converted_or_copied_buffer_is_apart_from_its_source(backend, other):
    copiers = [lambda x: pa.convert(x, other, copy=True)]
    if other != backend:
        copiers += [lambda x: pa.convert(x, other), lambda x: pa.convert(nest.leaves(x), other)]
    else:
        copiers += [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
        copiers += [pa.jit(lambda x: x, fuse=False)]
        copiers += [lambda x: nest.leaves(nest.take(x, slice(None)))]
        copiers += [lambda x: nest.map(lambda y: y, x), lambda x: pa.to_device(x, "cpu")]
    for copier, copy_first in itertools.product(copiers, [False, True]):
        source = new_buffer(backend)
        pa.assign(source, step(1), at=0)
        made = copier(source)
        is_buffer = isinstance(made, dict)
        if copy_first and is_buffer:
            pa.assign(made, step(3), at=1)
        pa.assign(source, step(2), at=0)
        assert contents(source) == holding(2, 0, 0, 0)
        assert contents(made) == holding(1, 3 * (copy_first and is_buffer), 0, 0)


def test_a_view_of_a_numpy_buffer_keeps_its_values():
    buffer = new_buffer("numpy")
    view = buffer["obs"].value[1]
    pa.assign(buffer, step(1), at=1)
    assert (view.any(), contents(buffer)) == (False, holding(0, 1, 0, 0))
    memory = bytearray(8)
    lent = nest.map(lambda _: np.frombuffer(memory, np.float32), pa.variable(f32(2)))
    pa.assign(lent, 1.0, at=0)
    assert (any(memory), lent.value.tolist()) == (False, [1, 0])


def test_neither_call_copies_a_numpy_buffer():
    buffer = new_buffer("numpy", 100_000)
    tracemalloc.start()
    try:
        for at in (5, np.array(5)):
            pa.assign(buffer, step(1), at=at)
            nest.take(buffer, [5, 6])
        assert tracemalloc.get_traced_memory()[1] < 90_000  # The smallest array has 100,000 bytes.
    finally:
        tracemalloc.stop()


def test_a_buffer_in_a_module_is_tied_saved_and_read_by_jit(backend, tmp_path):
    class Memory(pa.Module):
        def __init__(self):
            self.rows = self.again = pa.variable(f32(3), trainable=False, backend=backend)

    memory = Memory()
    read = pa.jit(lambda i: nest.take(memory.rows.value, i), fuse=False)
    index = pa.convert(np.int32(1), backend)
    for value in (1.0, 2.0):
        pa.assign(memory, {"rows": value, "again": value}, at=1)
        assert plain(read(index)) == value
    with pytest.raises(pa.NestError, match="at rows: this Variable is tied"):
        pa.assign(memory, {"rows": 1.0, "again": 5.0}, at=1)
    memory.save(tmp_path / "memory")
    loaded = pa.load(tmp_path / "memory", like=memory)
    pa.assign(loaded.again, 3, at=0)
    assert (contents(loaded), contents(memory)) == ([[3, 2, 0]], [[0, 2, 0]])


def test_one_buffer_may_span_backends():
    buffer = [pa.variable(f32(2), backend=name) for name in BACKENDS]
    pa.assign(buffer, list(range(1, len(buffer) + 1)), at=1)
    assert contents(buffer) == [[0, n + 1] for n in range(len(buffer))]


def test_a_transformed_function_may_not_write_rows(backend):
    buffer = pa.variable(f32(2), backend=backend)
    with pytest.raises(pa.BackendError, match="must be pure"):
        pa.jit(lambda x: pa.assign(buffer, 1.0, at=0), fuse=False)(pa.convert(f32(), backend))
    assert contents(buffer) == [[0, 0]]


def test_threads_that_write_lose_no_row(backend):
    buffer = new_buffer(backend, 100)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: pa.assign(buffer, step(n), at=n), range(100)))
    assert contents(buffer) == holding(*range(100))


def test_a_large_constant_variable_has_its_value_and_its_own_memory(backend):
    variable = pa.VariableSchema([300, 300], "int16").variable(initializer=7, backend=backend)
    pa.assign(variable, np.zeros(300, int), at=0)
    assert (variable.dtype, host(variable.value).sum()) == (np.int16, 7 * 299 * 300)
    with pytest.raises(pa.ConversionError, match="doesn't fit in int8"):
        pa.VariableSchema([300, 300], "int8").variable(initializer=300, backend=backend)
