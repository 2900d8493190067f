"""A file of format 3 that has changed is refused, and one made to mislead does no harm."""

import collections
import json
import random
import tracemalloc
import types

import numpy as np
import pytest
import safetensors.numpy
import xxhash
from hosted import Holder
from hypothesis import given, settings, strategies as st

import polyarray as pa
from polyarray import nest

Cell = collections.namedtuple("Cell", "x y")


class Env:
    def step(self):
        pass


def run():
    env, rng = Env(), np.random.Generator(np.random.Philox(0))
    vars(env).update(state=np.ones(2), rng=rng, seen={Cell(1, 2)}, names=np.array(["a"]))
    w, recent = pa.variable([1.0]), collections.deque([(env.state, 0.5)], 3)
    env.parent = Holder(env=env, w=w, tied=w, step=600, recent=recent, act=abs, call=env.step)
    others = [rng, np.random.SeedSequence(1), types.SimpleNamespace(a=1), collections.Counter("a")]
    return {"agent": env.parent, "others": others, "log": None}


def write(path, tree, tensors):
    """Write a file whose checksums are right, as the manual describes them."""
    sums = [xxhash.xxh3_64_hexdigest(tensors[name].tobytes()) for name in sorted(tensors)]
    own = {"version": "3", "tree": json.dumps(tree), "checksums": " ".join(sums)}
    metadata = {f"polyarray.{key}": text for key, text in own.items()}
    codes = {"float32": "F32", "float64": "F64", "uint8": "U8"}
    layout = {name: [codes[x.dtype.name], x.shape] for name, x in tensors.items()}
    text = json.dumps([metadata, layout], sort_keys=True, separators=(",", ":"))
    metadata["polyarray.header"] = xxhash.xxh3_64_hexdigest(text.encode())
    safetensors.numpy.save_file(tensors, path, metadata)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "sample.safetensors"
    pa.save(path, run(), skip="log")
    with safetensors.safe_open(path, "numpy") as file:
        return path, file.metadata()["polyarray.tree"], safetensors.numpy.load_file(path)


def test_the_manual_describes_the_checksums(path, sample):
    write(path, json.loads(sample[1]), sample[2])
    assert pa.load(path, like=run())["agent"].step == 600


def test_any_changed_byte_is_refused(path):
    pa.save(path, {"w": np.float32([1, 2]), "b": np.int32([3]), "step": 600}, metadata={"a": "1"})
    content = path.read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1]) + content[index + 1 :])
        with pytest.raises(pa.CheckpointError, match=r"state\.safetensors") as caught:
            pa.load(path)
        if index >= len(content) - 12:
            assert f"tensor {'w' if index < len(content) - 4 else 'b'!r} doesn't" in str(
                caught.value
            )
    path.write_bytes(content.replace(b",600", b",700"))
    with pytest.raises(pa.CheckpointError, match="header doesn't match its checksum"):
        pa.load(path)


@settings(max_examples=400)
@given(seed=st.integers(0, 2**32))
def test_a_changed_description_with_good_checksums_loads_or_is_refused(sample, seed):
    choose, tree, parts = random.Random(seed).choice, json.loads(sample[1]), []
    nest.flatten(tree, is_leaf=parts.append)
    for _ in range(choose([1, 1, 2])):
        container = choose([x for x in parts if x and isinstance(x, dict | list)])
        key = choose(list(container) if isinstance(container, dict) else range(len(container)))
        new = choose([choose([None, -1, 1, 10**12, 0.5, "x", [], {}, {"ref": 1}]), choose(parts)])
        container[key] = json.loads(json.dumps(new))
        if choose(range(5)) == 0:
            del container[key]
    write(path := sample[0].with_name("changed.safetensors"), tree, sample[2])
    for options in ({}, {"like": run()}, {"like": run(), "rename": str, "partial": True}):
        try:
            pa.load(path, **options)
        except pa.CheckpointError as error:
            assert path.name in str(error)  # noqa: PT017 (Loading may also succeed.)


def twister(position):
    key = {"array": ["uint32", [624], "00" * 4 * 624]}
    state = {"dict": [{"tuple": ["key", key]}, {"tuple": ["pos", position]}]}
    whole = {"dict": [{"tuple": ["bit_generator", "MT19937"]}, {"tuple": ["state", state]}]}
    return {"value": {"stream": ["MT19937", whole, None]}}


def doubling(levels):
    tree = {"kind": "list", "children": [1], "id": 0}
    for level in range(levels):
        tree = {"kind": "list", "children": [tree, {"ref": level}], "id": level + 1}
    return tree


def plain_object(name):
    return {"kind": "plain", "class": name, "children": []}


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        (twister(10**6), "generator's state is malformed"),
        (twister(-1), "generator's state is malformed"),
        (plain_object("subprocess:Popen"), "is not one now"),
        (plain_object("tempfile:_TemporaryFileCloser"), "is not one now"),
        (plain_object("builtins:dict"), "is not one now"),
        ({"kind": "tuple", "id": 1, "children": [{"ref": 1}]}, "holds itself"),
        ({"kind": "list", "children": [{"ref": 1}]}, "points at nothing"),
        ({"kind": "list", "id": 1, "children": [{"method": "clear", "of": 1}]}, "like="),
    ],
)
def test_a_misleading_file_is_refused(path, tree, words):
    write(path, tree, {})
    with pytest.raises(pa.CheckpointError, match=words):
        pa.load(path)


def test_a_small_file_cannot_ask_for_endless_work_or_memory(path):
    write(path, doubling(30), {})
    loaded = pa.load(path)
    assert loaded[0] is loaded[1]
    with pytest.raises(pa.CheckpointError, match="over 100,000 names"):
        pa.load(path, like=[], rename=str)
    text = np.frombuffer(json.dumps({"list": [""] * 99}).encode(), np.uint8)
    write(path, {"tensor": "t", "text": ["U99999999", [99]]}, {"t": text})
    with pytest.raises(pa.CheckpointError, match="strings takes over"):
        pa.load(path)
    path.write_bytes((10**8 + 1).to_bytes(8, "little") + b"{}")
    with pytest.raises(pa.CheckpointError, match="too large"):
        pa.load(path)


def test_a_chain_of_objects_that_is_too_deep_is_refused(path):
    chain = None
    for level in range(201):
        chain = types.SimpleNamespace(next=chain)
        if level == 199:
            pa.save(path, chain)
            assert pa.load(path, like=chain, partial=True).next.next is not chain.next.next
    with pytest.raises(pa.CheckpointError, match="more than 200 levels"):
        pa.save(path, chain)


@pytest.mark.parametrize(("dtype", "size"), [("float16", 2), ("float64", 8)])
def test_loading_with_a_dtype_takes_the_result_and_about_one_tensor(path, dtype, size):
    pa.save(path, [np.ones(250_000, np.float32) for _ in range(8)])
    tracemalloc.start()
    pa.load(path, dtype=dtype)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 250_000 * size + 1_400_000
