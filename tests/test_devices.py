"""Work stays on its device. These run on the CPU, and again on a GPU where there is one."""

import copy
import itertools
import pickle
import sys

import numpy as np
import pytest
from support import FRAMEWORKS, PLACES, host, plain

import polyarray as pa
from polyarray import nest

NATIVE = [place for place in PLACES if place[0] != "numpy"]
CROSSINGS = [
    (source, target, device)
    for (source, device), (target, other) in itertools.permutations(NATIVE, 2)
    if device == other
]
ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


class Linear(pa.Module):
    def __init__(self, backend, device):
        self.w = pa.variable([1.0, -1.0], backend=backend, device=device)
        self.b = pa.variable(0.5, backend=backend, device=device)

    def __call__(self, x):
        return pa.array_namespace(x).sum(x * self.w.value + self.b.value)


@pytest.fixture(autouse=True)
def jax_works_elsewhere_by_default():
    """Do what a GPU does to JAX, which sends work on uncommitted arrays there."""
    if "jax" not in FRAMEWORKS or ("jax", "gpu:0") in PLACES:
        yield
        return
    with sys.modules["jax"].default_device(pa.get_backend("jax").devices()["cpu:1"]):
        yield


def devices(tree):
    return set(map(pa.device_of, nest.leaves(tree)))


@pytest.mark.parametrize(("backend", "device"), PLACES)
def test_batching_keeps_the_device(backend, device):
    batch = pa.convert({"x": ROWS}, backend, device=device)
    items = nest.unstack(batch)
    vector, unravel = nest.ravel(batch)
    for result, expected in [
        (nest.stack(items), ROWS),
        (nest.stack([items[0], {"x": ROWS[1]}]), ROWS[:2]),
        (nest.concatenate([batch, batch]), np.concatenate([ROWS, ROWS])),
        (nest.take(batch, [2, -3]), ROWS[[2, 0]]),
        (nest.nest_unstack(batch, 2)[1], ROWS[1]),
        (unravel(vector), ROWS),
        (pa.schema_of({"x": ROWS.astype(np.float16)}).cast(batch), ROWS),
    ]:
        assert (devices(result), plain(result["x"])) == ({device}, expected.tolist())


@pytest.mark.parametrize(("backend", "device"), PLACES + [(name, None) for name in FRAMEWORKS])
def test_a_module_keeps_its_device(tmp_path, backend, device):
    module, place = Linear(backend, device), device or "cpu:0"
    module.set_param_values(module.get_param_values() * 2)
    module.b.assign(7)
    module.save(tmp_path / "m")
    for same in [
        module,
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        Linear.load(tmp_path / "m", like=Linear(backend, device)),
        Linear.load(tmp_path / "m", backend=backend, device=device),
    ]:
        assert (devices(same), same.get_param_values().tolist()) == ({place}, [7, 2, -2])
        assert device is None or devices(same.w.value * 2) == {device}


@pytest.mark.parametrize(("backend", "device"), NATIVE)
def test_transforms_bring_numpy_arguments_to_the_device(backend, device):
    module = Linear(backend, device)
    for transform in (pa.grad, lambda fn: pa.jit(pa.grad(fn))):
        gradient = transform(Linear.__call__)(module, ROWS)
        assert (devices(gradient), gradient.get_param_values().tolist()) == ({device}, [6, 6, 9])
    mapped = pa.vmap(Linear.__call__, (None, 0))(module, ROWS)
    assert (devices(mapped), plain(mapped)) == ({device}, [0, 0, 0])
    traced = pa.trace(lambda x: x * 2, pa.schema_of(ROWS, [pa.BATCH]), backend=backend)
    doubled = traced(pa.convert(ROWS, backend, device=device))
    assert (devices(doubled), plain(doubled)) == ({device}, (ROWS * 2).tolist())


@pytest.mark.parametrize(("source", "target", "device"), CROSSINGS)
def test_a_write_shows_across_frameworks_only_with_copy_false(source, target, device):
    array = pa.convert(np.ones(1_000_000, np.float32), source, device=device)
    if target == "torch":
        with pytest.raises(pa.ConversionError, match="could write"):
            pa.convert(array, target, copy=False)
        pa.convert(array, target).zero_()
        assert host(array * 1).min() == 1
    elif source == "torch":
        results = [pa.convert(array, target, copy=copy) for copy in (None, True, False)]
        array.zero_().sum().item()  # Waits for the write.
        assert [host(result * 1).max() for result in results] == [1, 1, 0]
    else:
        assert host(pa.convert(array, target, copy=False) * 1).min() == 1


@pytest.mark.parametrize(("source", "target", "device"), CROSSINGS)
def test_a_conversion_waits_for_work_that_is_under_way(source, target, device):
    xp = pa.get_backend(source).xp
    size = 32 if device == "cpu:0" else 4096
    eye = pa.convert(np.eye(size, dtype=np.float32), source, device=device)
    for step in range(1, 6):
        converted = pa.convert(xp.matmul(xp.matmul(eye * step, eye), eye), target)
        assert host(pa.array_namespace(converted).sum(converted)) == step * size


@pytest.mark.parametrize(("caller", "home", "device"), CROSSINGS)
def test_a_bridge_keeps_the_device(caller, home, device):
    seen = []

    def square(x):
        seen.append(pa.backend_of(x).name)
        return x * x

    bridged, x = pa.bridge(square, home), pa.convert(ROWS, caller, device=device)
    loss = pa.value_and_grad(lambda x: pa.array_namespace(x).sum(bridged(x)))
    for fn in [loss] if caller == "torch" else [loss, pa.jit(loss)]:
        result = fn(x)
        assert (devices(result), plain(result)) == ({device}, (55, (2 * ROWS).tolist()))
    assert set(seen) == {home}
