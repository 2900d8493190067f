import collections
import dataclasses
import enum
import itertools
import json
import os
import signal
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings, strategies as st
from support import BACKENDS, f32, host, plain, python

import polyarray as pa
from polyarray import nest, params

Point = collections.namedtuple("Point", "y x")
Mode = enum.Enum("Mode", "TRAIN TEST")
FIXTURE = Path(__file__).with_name("version-1.safetensors")


@dataclasses.dataclass(frozen=True)
class Record:
    value: object


class Holder(pa.Module):
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Pendulum(pa.Object):
    def __init__(self, mass=1.5, substeps=4):
        self.close = self.terminate


def everything():
    """The contents of the fixture, which must load as this in every release."""
    x, y = np.float32([[1, 2], [3, 4]]), np.array(7, np.int8)
    shared = pa.variable(x, name="w", backend="numpy")
    schema = pa.NestSchema(
        {"a": (pa.VariableSchema(["batch", 2], "float32", maximum=[1, 2]), None)}
    )
    statics = [
        1,
        1.0,
        True,
        "007",
        None,
        b"\0",
        1j,
        float("inf"),
        {2},
        range(3),
        Path("a/b"),
        Mode.TEST,
    ]
    return {
        "agents": {
            7: x.T,
            "7": y,
            (1, "a"): np.ones(2, ml_dtypes.bfloat16),
            Mode.TRAIN: np.ones(0, bool),
        },
        "pair": (Point(y, [x]), Record(np.ones(1, ml_dtypes.float8_e4m3fn))),
        "opt": {},
        "h": None,
        "step": 2**70,
        "ordered": collections.OrderedDict(z=0.5, a=collections.defaultdict(list, k=[])),
        "net": Holder(
            enc=Holder(w=shared), dec=[shared], statics=statics, schema=schema, n=np.int16(3)
        ),
        "frozen": pa.variable(2, dtype="int32", backend="numpy"),
        "sim": Pendulum(),
        "params": params.Params(Pendulum, {"mass": 2.0}),
    }


def assert_same(found, expected):
    found = host(found)
    assert nest.structure(found) == nest.structure(expected)
    assert repr(nest.structure(found)) == repr(nest.structure(expected))
    assert repr(nest.leaves(found)) == repr(nest.leaves(expected))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.mark.parametrize(("source", "target"), list(itertools.product(BACKENDS, BACKENDS)))
def test_everything_comes_back_on_any_backend(path, source, target):
    pa.save(path, pa.convert(everything(), source))
    loaded = pa.load(path, backend=target)
    assert pa.backend_of(loaded).name == target
    assert loaded["net"].enc.w is loaded["net"].dec[0]
    assert type(loaded["frozen"].value) is type(pa.variable(0, backend=target).value)
    assert_same(loaded, everything())


def test_a_version_1_file_opens_whole():
    assert_same(pa.load(FIXTURE), everything())


def test_plain_safetensors_reads_it_and_a_tie_is_stored_once(path):
    shared = pa.variable(np.float32([[1, 2], [3, 4]]).T)
    pa.save(
        path,
        {
            "layers": [Holder(w=shared), Holder(w=shared)],
            "__metadata__": f32(1),
            7: f32(2),
            "7": f32(3),
        },
    )
    tensors = safetensors.numpy.load_file(path)
    assert len(tensors) == 4
    assert tensors["layers.0.w"].tolist() == [[1, 3], [2, 4]]


def test_a_plain_safetensors_file_loads_as_a_dict_or_by_name(path, backend):
    safetensors.numpy.save_file({"layers.0.w": f32(2) + 1}, path, {"format": "pt"})
    assert plain(pa.load(path, backend=backend)) == {"layers.0.w": [1, 1]}
    like = Holder(layers=[Holder(w=pa.variable(f32(2), backend=backend))])
    assert Holder.load(path, like=like).get_param_values().tolist() == [1, 1]
    with pytest.raises(pa.CheckpointError, match="holds a dict, not a Holder"):
        Holder.load(path)


def test_like_gives_code_and_the_file_gives_data(path, backend):
    pa.save(path, {"net": Holder(w=pa.variable([1.0]), act=abs, size=1), "step": 9, "fn": abs})
    with pytest.raises(pa.CheckpointError, match=r"at net.act: the function abs .* like="):
        pa.load(path)
    like = {
        "step": 0,
        "fn": max,
        "net": Holder(w=pa.variable([0.0], backend=backend), act=min, size=2),
    }
    loaded = pa.load(path, like=like)
    assert (loaded["step"], loaded["fn"], loaded["net"].act, loaded["net"].size) == (9, max, min, 1)
    assert pa.backend_of(loaded).name == backend
    assert [tree["net"].get_param_values().tolist() for tree in (loaded, like)] == [[1], [0]]


def test_like_lists_every_difference(path):
    pa.save(path, {"actor": f32(2), "critic": f32(2), "a": pa.variable(1.0), "b": pa.variable(2.0)})
    tied = pa.variable(0.0)
    with pytest.raises(pa.CheckpointError) as caught:
        pa.load(path, like={"actor": f32(3), "value": f32(2), "a": tied, "b": tied})
    assert [line.split(None, 1) for line in str(caught.value).splitlines()[1:]] == [
        ["critic", "in the file, but not in like"],
        ["actor", "the file has shape (2,), but like has shape (3,)"],
        ["value", "missing from the file"],
        ["b", "tied to a in like, but not in the file"],
    ]


def write(path, tree, tensors=None, version="1"):
    text = tree if isinstance(tree, str) else json.dumps(tree)
    safetensors.numpy.save_file(
        tensors or {}, path, {"polyarray.version": version, "polyarray.tree": text}
    )


def test_loading_imports_nothing_and_calls_no_class_of_another_kind(path):
    write(path, {"kind": "module", "class": "wave:Wave_read", "children": []})
    with pytest.raises(pa.CheckpointError, match=r"wave:Wave_read is not defined.* like="):
        pa.load(path)
    assert "wave" not in sys.modules
    write(path, {"kind": "sequence", "class": "subprocess:Popen", "children": [{"value": "true"}]})
    with pytest.raises(pa.CheckpointError, match="is not one now"):
        pa.load(path)


def test_a_local_class_and_one_saved_by_a_script_are_found(path):
    local = collections.namedtuple("Local", "a")
    pa.save(path, local(1))
    assert type(pa.load(path)) is local
    write(path, {"kind": "module", "class": "__main__:Holder", "children": []})
    assert type(Holder.load(path)) is Holder
    write(
        path,
        {
            "kind": "namedtuple",
            "class": f"{__name__}:Point",
            "keys": ["x", "y"],
            "children": [{"value": 1}] * 2,
        },
    )
    with pytest.raises(pa.CheckpointError, match="other fields"):
        pa.load(path)


def nested(levels):
    return '{"kind":"list","children":[' * levels + '{"value":1}' + "]}" * levels


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(FIXTURE.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(b""), "not a safetensors file"),
        (lambda path: path.write_bytes(b"PK\3\4" + b"\xff" * 99), "not a safetensors file"),
        (lambda path: write(path, {"value": 1}, version="4"), "version 4, which is newer"),
        (lambda path: write(path, "{"), "not JSON"),
        (lambda path: write(path, nested(201)), "more than 200 levels"),
        (lambda path: write(path, nested(100_000)), "nested too deeply"),
        (lambda path: write(path, {"tensor": "gone"}), "missing tensor 'gone'"),
        (
            lambda path: write(path, {"value": 1}, {"spare": f32(1)}),
            "no place for the tensor 'spare'",
        ),
        (lambda path: write(path, {"tie": 0}), "points at no Variable"),
        (lambda path: write(path, {"value": {"array": ["int8", [10**12], "00"]}}), "corrupt"),
        (lambda path: path.mkdir(), "directory"),
        (lambda path: None, "no such file"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(path, damage, cause):
    damage(path)
    with pytest.raises(pa.CheckpointError, match=f"state.safetensors: .*{cause}"):
        pa.load(path)


def test_a_missing_file_is_also_pythons_own_error(path):
    with pytest.raises(FileNotFoundError):
        pa.load(path)


def test_the_deepest_nest_comes_back(path):
    write(path, nested(200))
    pa.save(path, pa.load(path))
    assert nest.leaves(pa.load(path)) == [1]


def loads_or_is_refused(path):
    for like in (None, everything()):
        tracemalloc.start()
        try:
            nest.flatten(pa.load(path, like=like))
        except pa.CheckpointError as error:
            assert path.name in str(error)  # noqa: PT017 (Loading may also succeed.)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 20_000_000


@settings(max_examples=150)
@given(data=st.data())
def test_a_file_with_changed_bytes_loads_or_is_refused(tmp_path_factory, data):
    content = bytearray(FIXTURE.read_bytes())
    start = data.draw(st.integers(0, len(content)))
    size = data.draw(st.integers(1, 4))
    content[start : start + size] = data.draw(
        st.binary(min_size=size, max_size=size) | st.just(b"9" * size) | st.just(b"")
    )
    path = tmp_path_factory.getbasetemp() / "bytes.safetensors"
    path.write_bytes(content)
    loads_or_is_refused(path)


@settings(max_examples=250)
@given(data=st.data())
def test_a_file_with_a_changed_description_loads_or_is_refused(tmp_path_factory, data):
    content = FIXTURE.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    tree = json.loads(header["__metadata__"]["polyarray.tree"])
    parts = []
    nest.flatten(tree, is_leaf=parts.append)
    container = data.draw(
        st.sampled_from([part for part in parts if part and isinstance(part, dict | list)])
    )
    key = data.draw(
        st.sampled_from(list(container) if isinstance(container, dict) else range(len(container)))
    )
    replacement = data.draw(
        st.sampled_from([None, -1, 10**12, 0.5, "x", [], {}]) | st.sampled_from(parts)
    )
    container[key] = json.loads(json.dumps(replacement))
    if data.draw(st.integers(0, 4)) == 4:
        del container[key]
    header["__metadata__"]["polyarray.tree"] = json.dumps(tree)
    text = json.dumps(header).encode()
    path = tmp_path_factory.getbasetemp() / "json.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[end:])
    loads_or_is_refused(path)


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ({"z": [np.ones(1, np.complex128)]}, r"at z\[0\]: safetensors has no dtype complex128"),
        ({"s": np.array([abs])}, "at s: safetensors has no dtype"),
        ({"d": {abs: 1}}, "at d: the key"),
    ],
)
def test_what_the_format_lacks_is_refused_and_the_old_file_stays(path, tree, words):
    pa.save(path, 1)
    with pytest.raises(pa.CheckpointError, match=words):
        pa.save(path, tree)
    assert pa.load(path) == 1


@pytest.mark.parametrize("killed", [False, True])
def test_a_save_that_stops_midway_leaves_the_old_file(path, killed):
    pa.save(path, "old")
    code = f"""
import resource, signal, numpy as np, polyarray as pa
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
pa.save({str(path)!r}, np.ones(100_000))
"""
    result = python("-B", "-c", code, check=False)
    assert pa.load(path) == "old"
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "CheckpointError: can't save" in result.stderr
        assert os.listdir(path.parent) == [path.name]


def test_saving_makes_folders_follows_links_and_keeps_permissions(tmp_path):
    real, link = tmp_path / "a" / "b" / "ünï cödé", tmp_path / "latest"
    pa.save(str(real), np.float32(1))
    (tmp_path / "ordinary").touch()
    assert real.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    real.chmod(0o640)
    link.symlink_to(real)
    pa.save(link, np.float32(2))
    assert (link.is_symlink(), repr(pa.load(real)), real.stat().st_mode & 0o777) == (
        True,
        "np.float32(2.0)",
        0o640,
    )
    with pytest.raises(pa.CheckpointError, match="first argument"):
        pa.save({"x": 1}, real)


def test_saving_copies_nothing_and_loading_copies_once(path, backend):
    tree = pa.convert([f32(1_000_000) for _ in range(4)], backend)
    for call, copies in [
        (lambda: pa.save(path, tree), 0),
        (lambda: pa.load(path, backend=backend), 1),
    ]:
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert round(peak / 16e6, 1) == copies
