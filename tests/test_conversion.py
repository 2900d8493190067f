import collections
import dataclasses
import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support import BACKENDS, FRAMEWORKS, PLACES, host, plain

import polyarray as pa
from polyarray.backend._dtypes import aligned_empty

PAIRS = list(itertools.product(BACKENDS, BACKENDS))
MUTABLE = {"numpy", "torch"}
DTYPES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 "
    "complex64 complex128 float8_e4m3fn float8_e5m2"
)
VIEWS = [
    lambda x: x,
    lambda x: x[1:],
    lambda x: x[:, ::2],
    lambda x: x[1, 1],
    lambda x: x[:0],
    lambda x: x[:, 1],
]


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object


Step = collections.namedtuple("Step", "data label nothing")


def aligned(size=64):
    array = aligned_empty((size,), np.dtype(np.float32))
    array[:] = 1
    return array


def memory(array):
    return pa.backend_of(array).to_host(array)[0]


@pytest.mark.parametrize("target", BACKENDS)
@pytest.mark.parametrize(("source", "device"), PLACES)
def test_every_pair_keeps_the_bits_of_every_dtype_and_layout(source, device, target):
    rng = np.random.default_rng(0)
    for dtype in map(np.dtype, DTYPES.split()):
        if any(pa.get_backend(name).narrow(dtype) != dtype for name in (source, target)):
            continue
        bits = rng.integers(0, 2 if dtype.kind == "b" else 100, (3, 5 * dtype.itemsize), np.uint8)
        expected = bits.view(dtype)
        array = pa.convert(expected, source, device=device)
        kept = device if device in pa.get_backend(target).devices() else "cpu:0"
        views = VIEWS[:1] if dtype.name.startswith("float8") and source == "tensorflow" else VIEWS
        for view, copy in itertools.product(views, [None, True]):
            converted = pa.convert(view(array), target, copy=copy)
            assert (pa.backend_of(converted).name, pa.device_of(converted)) == (target, kept)
            found, wanted = host(converted), view(expected)
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            assert found.tobytes() == wanted.tobytes()


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_memory_is_shared_only_as_the_copy_rules_say(source, target):
    array = pa.convert(aligned(), source, copy=True if source != "numpy" else None)

    def shares(copy):
        return np.shares_memory(memory(pa.convert(array, target, copy=copy)), memory(array))

    frozen = source not in MUTABLE
    assert not shares(True)
    assert shares(None) == (source == target or (frozen and target != "torch"))
    if frozen and target == "torch":
        with pytest.raises(pa.ConversionError, match="could write"):
            shares(False)
    else:
        assert shares(False)
    if frozen:
        assert not pa.convert(array, "numpy").flags.writeable
        assert pa.convert(array, "numpy", copy=True).flags.writeable


def test_containers_keep_their_types_and_other_leaves_pass_through(backend):
    words, objects = np.array(["a"]), np.array([{}], object)
    step = Step(Frozen([np.ones(2, np.float32), np.float32(2), 3.0, words, objects]), "go", None)
    result = pa.convert(step, backend)
    assert (type(result), type(result.data), result[1:]) == (Step, Frozen, ("go", None))
    assert [pa.backend_of(leaf).name for leaf in result.data.x[:2]] == [backend] * 2
    assert all(a is b for a, b in zip(result.data.x[2:], step.data.x[2:]))


def test_odd_numpy_memory_keeps_its_values(backend):
    misaligned = np.frombuffer(b"\0" + np.float32([1, 2]).tobytes(), np.float32, offset=1)
    record = np.array([(1, 2.0), (3, 4.0)], "i1,f4")
    cases = [
        np.cumsum(np.ones(3))[::-1],
        np.ones((1, 2))[::-1],
        np.array([1, 2], ">i4"),
        np.array([1, 2], np.ulonglong),
        np.array([1, 2], np.longlong),
        np.ma.array([1.0, 2.0]),
        misaligned,
        record["f1"],
    ]
    for array in cases:
        assert plain(pa.convert(array, backend)) == array.tolist()


def test_bfloat16_keeps_its_bits_through_every_backend():
    start = array = np.array([0.5, -3.0, 1e30], ml_dtypes.bfloat16)
    for name in [*BACKENDS, "numpy"]:
        array = pa.convert(array, name)
    assert array.tobytes() == start.tobytes()


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_what_would_be_lost_is_refused_by_path(name):
    with pytest.raises(pa.ConversionError, match=r"at obs\[0\]: a masked array"):
        pa.convert({"obs": [np.ma.array([1, 2], mask=[0, 1])]}, name)
    with pytest.raises(pa.ConversionError, match=r"at t: .* has no dtype datetime64"):
        pa.convert({"t": np.array(["2020"], "M8[Y]")}, name)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_reused_buffer_never_shows_through_a_large_copy(name):
    buffer = aligned(2_000_000)
    for step in range(20):
        buffer[:] = step
        converted = pa.convert(buffer, name)
        buffer[-1] = -1
        assert host(converted)[-1] == step


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_copying_conversion_allocates_one_array_and_a_sharing_one_none(name):
    array = aligned(4_000_000)
    pa.convert(aligned(), name)
    for given, copy, arrays in [(array, None, 1), (array[::-1], True, 1), (array, False, 0)]:
        tracemalloc.start()
        pa.convert(given, name, copy=copy)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert round(peak / array.nbytes, 1) == arrays


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_variables_become_the_targets_own_and_stay_tied(source, target):
    shared = pa.variable([1.0, 2.0], name="w", trainable=False, backend=source)
    result = pa.convert(
        {"a": shared, "b": [shared]}, target, copy=True if source == target else None
    )
    assert result["a"] is result["b"][0]
    assert (result["a"].name, result["a"].trainable) == ("w", False)
    assert type(result["a"].value) is type(pa.variable(0.0, backend=target).value)
    result["a"].assign([5, 6])
    assert plain(shared.value) == [1, 2]


@pytest.mark.parametrize("device", ["cpu", "CPU:0", " cpu "])
def test_a_device_is_read_in_any_form(backend, device):
    assert pa.device_of(pa.convert(np.ones(1), backend, device=device)) == "cpu:0"


@pytest.mark.parametrize("device", ["cuda:7", "tpu", "cpu:9", "cpu:-1", "", 3, object()])
def test_an_absent_device_lists_those_present(backend, device):
    with pytest.raises(pa.BackendError, match="cpu:0"):
        pa.convert(np.ones(1), backend, device=device)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_numpy_defers_to_a_framework_and_two_frameworks_clash(name):
    tree = {"a": np.ones(1), "b": pa.convert(np.ones(1), name), "c": np.ones(1)}
    assert pa.backend_of(tree).name == name
    with pa.use_backend(name):
        assert pa.backend_of({"x": 1}).name == name
    for other in set(FRAMEWORKS) - {name}:
        with pytest.raises(pa.BackendError, match=f"{name} at b and {other} at c"):
            pa.backend_of({**tree, "c": pa.convert(np.ones(1), other)})
