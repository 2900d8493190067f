"""Renaming, partial loads, Hugging Face folders, dtypes, and what loading warns of."""

import collections
import json
import os

import numpy as np
import pytest
import safetensors.numpy
from hosted import Holder
from support import f32, host, plain

import polyarray as pa
from polyarray import nest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def header(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def foreign(path, **tensors):
    safetensors.numpy.save_file({k: np.float32(v) for k, v in tensors.items()}, path)


def test_metadata_is_added_and_checked(path):
    Holder(w=f32(1)).save(path, metadata={"format": "pt", "note": "007 é"})
    assert header(path).items() >= {("format", "pt"), ("note", "007 é"), ("polyarray.version", "3")}
    for metadata, words in [
        ({"step": 7}, "has str to int at 'step'"),
        ({"polyarray.version": "9"}, "polyarray's own"),
        ("pt", "found str"),
        ({"a": "\udc80"}, "can't save"),
    ]:
        with pytest.raises(pa.CheckpointError, match=words):
            pa.save(path, 1, metadata=metadata)
    assert type(pa.load(path)) is Holder


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("as_function", [False, True])
def test_rename_maps_names_and_skips(path, backend, is_own, as_function):
    if is_own:
        pa.save(path, {"h": [{"w": f32(1) + 1}], "mask": f32(1), "b": f32(1) + 2})
    else:
        foreign(path, **{"h.0.w": [1], "mask": [0], "b": [2]})
    table = {"h.0.w": "layers.0", "mask": None}
    like = Holder(
        layers=[pa.variable([0.0], backend=backend)], b=pa.variable([0.0], backend=backend)
    )
    rename = (lambda name: table.get(name, name)) if as_function else table
    assert Holder.load(path, like=like, rename=rename).get_param_values().tolist() == [2, 1]


def test_rename_without_like_changes_the_keys_of_a_plain_file(path):
    foreign(path, a=[1], b=[2])
    assert plain(pa.load(path, rename={"a": "c", "b": None})) == {"c": [1]}
    with pytest.raises(pa.CheckpointError, match="both 'a' and 'b' are renamed"):
        pa.load(path, rename={"a": "b"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"like": {"a": f32(1)}, "rename": lambda _: "a"}, "a   both 'a' and 'b' are renamed"),
        ({"like": {"a": f32(1)}, "rename": {"b": "c"}}, "c   in the file, but not in like"),
        ({"like": {"a": f32(1)}, "rename": lambda _: 1}, "gave 1 for 'a'"),
        ({"like": {"a": f32(1)}, "rename": "a"}, "a function or a dict, found str"),
        ({"like": {"a": f32(1)}, "partial": True}, "b   in the file, but not in like"),
        ({"like": {"a": f32(2), "b": f32(1)}, "partial": True}, "the file has shape"),
        ({"like": {"a": f32(1)}, "partial": "no"}, "partial is True"),
        ({"partial": True}, "partial= needs like="),
        ({"rename": str}, "rename= needs like="),
    ],
)
def test_misuse_is_named(path, options, words):
    pa.save(path, {"a": f32(1), "b": f32(1)})
    with pytest.raises(pa.CheckpointError, match=words):
        pa.load(path, **options)


def test_partial_keeps_a_copy_of_what_the_file_lacks(path, backend):
    pa.save(path, {"a": f32(1) + 1})
    like = {key: pa.variable([5.0], backend=backend) for key in "ab"} | {"step": 3}
    loaded = pa.load(path, like=like, partial=True)
    assert plain(nest.leaves(loaded)) == [[1], [5], 3]
    loaded["b"].assign([6])
    assert plain(nest.leaves(like)) == [[5], [5], 3]


@pytest.mark.parametrize("tensors", [{"a": [1]}, {"b": [1]}, {"a": [1], "b": [1]}], ids=str)
def test_a_tie_is_filled_from_any_of_its_names(path, tensors):
    foreign(path, **tensors)
    loaded = pa.load(path, like=dict.fromkeys("ab", pa.variable([0.0])))
    assert (loaded["a"] is loaded["b"], loaded["a"].value) == (True, [1])


def test_each_leaf_goes_where_that_of_like_is(path, backend):
    time = np.array([1.7e12 + 1])
    pa.save(path, {"w": f32(1), "t": time})
    like = {"w": pa.variable([1.0], backend=backend), "t": np.zeros(1)}
    for device in (None, "cpu"):
        loaded = pa.load(path, like=like, device=device)
        assert (pa.backend_of(loaded["w"]).name, repr(loaded["t"])) == (backend, repr(time))
        assert loaded["t"] == time


@pytest.mark.parametrize("dtype", ["int32", "float16", "bool"])
def test_another_dtype_warns_with_the_path(path, backend, dtype):
    pa.save(path, {"net": [np.ones(1, dtype)]})
    with pytest.warns(UserWarning, match=rf"net\[0\] +the file has {dtype}, but like has float32"):
        loaded = pa.load(path, like={"net": [pa.variable([0.0], backend=backend)]})
    assert loaded["net"][0].dtype == dtype


@pytest.mark.parametrize(
    "column",
    [
        nest.stack(["007", "é\0x", ""]),
        np.array([[b"\xff"], [b"ab"]]),
        np.array(["a", "bc"], "T"),
        np.array([None, "a", 1, [2]], object),
        np.zeros((0, 2), "U3"),
        np.array("alone"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_strings_come_back(path, backend, column):
    pa.save(path, {"id": column})
    for loaded in (pa.load(path, backend=backend), pa.load(path, like={"id": column.copy()})):
        assert repr(loaded["id"]) == repr(column)


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("float32"), " Float32"], ids=str)
def test_dtype_casts_floating_tensors_only(path, backend, dtype):
    pa.save(path, {"w": pa.variable([1.5], dtype="bfloat16"), "n": np.int8([3]), "x": np.ones(1)})
    like = {"w": pa.variable([0.0], backend=backend), "n": np.int8([0]), "x": f32(1)}
    for options in ({"backend": backend}, {"like": like}):
        leaves = nest.leaves(host(pa.load(path, dtype=dtype, **options)))
        assert repr(leaves) == repr([np.int8([3]), np.float32([1.5]), np.float32([1])])


def test_dtype_refuses_overflow_and_what_is_not_floating(path):
    pa.save(path, {"w": np.float32([1e6])})
    with pytest.raises(pa.CheckpointError, match=r"at w: .* doesn't fit in float16"):
        pa.load(path, dtype="float16")
    with pytest.raises(pa.CheckpointError, match=r"floating one.* found int8"):
        pa.load(path, dtype="int8")


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("rename", [None, lambda _: None], ids=["kept", "dropped"])
def test_partial_refuses_a_file_with_no_name_that_fits(path, is_own, rename):
    if is_own:
        pa.save(path, {"model": {"body": f32(1)}})
    else:
        foreign(path, **{"model.body": [1]})
    with pytest.raises(pa.CheckpointError, match=r"none of its names .* 'body': 'model.body'"):
        pa.load(path, like={"body": f32(1)}, partial=True, rename=rename)


def test_partial_takes_no_new_value_for_a_match(path):
    pa.save(path, {"steps": 5})
    with pytest.raises(pa.CheckpointError, match="none of its names"):
        pa.load(path, like={"step": 0, "w": f32(1)}, partial=True)


def test_a_tensor_named_value_is_not_the_root(path):
    foreign(path, value=[2])
    assert plain(pa.load(path, like={"value": 0.0})) == {"value": [2]}


def test_a_dropped_deque_is_likes(path):
    pa.save(path, Holder(step=1, recent=collections.deque([f32(2)] * 2)))
    like = Holder(step=0, recent=collections.deque([f32(1)] * 3))
    assert vars(pa.load(path, like=like, rename={"recent": None})) == vars(like) | {"step": 1}


@pytest.mark.parametrize("rename", [{"old": "new"}, lambda name: name.replace("old", "new")])
def test_a_renamed_part_brings_all_its_state(path, rename):
    def make(n):
        return Holder(
            w=pa.variable([n * 1.0]), step=n, recent=collections.deque([f32(n)] * n), no=[]
        )

    pa.save(path, {"old": make(3), "epoch": 2})
    new = pa.load(path, like={"new": make(1), "epoch": 0}, rename=rename)["new"]
    assert (new.w.value, new.step, [x.shape for x in new.recent]) == ([3], 3, [(3,)] * 3)


def test_rename_reaches_a_shared_part_by_either_name_and_drops_a_value_for_likes(path):
    body = Holder(w=pa.variable([1.0]), step=5)
    pa.save(path, {"actor": body, "critic": body})
    like = Holder(w=pa.variable([0.0]), step=0)
    loaded = pa.load(
        path, like=like, rename={"critic.w": "w", "critic.step": "step", "actor": None}
    )
    assert (loaded.w.value, loaded.step) == ([1], 5)
    pa.save(path, body)
    loaded = pa.load(path, like=like, rename={"step": None})
    assert (loaded.w.value, loaded.step) == ([1], 0)


def test_a_warning_points_at_the_callers_line(path):
    pa.save(path, Holder(w=pa.variable([1], dtype="float16")))
    for load in (pa.load, Holder.load):
        with pytest.warns(UserWarning, match="float16") as caught:
            load(path, like=Holder(w=pa.variable([0.0])))
        assert [x.filename for x in caught] == [__file__]


def test_namesakes_from_a_factory_warn_and_a_class_defined_again_does_not(path):
    def factory(k):
        class Made(pa.Module):
            def factor(self):
                return k

        return Made

    first, _second = factory(1), factory(2)
    first().save(path)
    with pytest.warns(UserWarning, match=r"several classes are named .*Made.* like="):
        pa.load(path)
    assert pa.load(path, like=first()).factor() == first.load(path).factor() == 1
    cell = "def make():\n class Again(pa.Module):\n  def f(self): pass\n return Again\ncls = make()"
    runs = [{"pa": pa, "__name__": "notebook"} for _ in range(2)]
    for names in runs:
        exec(cell, names)
    runs[0]["cls"]().save(path)
    assert type(pa.load(path)) is runs[1]["cls"]


def test_a_git_lfs_pointer_is_named(path):
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    with pytest.raises(pa.CheckpointError, match=r"Git LFS pointer.*git lfs pull"):
        pa.load(path)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("pipe", "a pipe"),
        ("to-pipe", "a pipe"),
        ("loop", "symbolic links"),
        ("loop/inside", "symbolic links"),
        ("pipe/inside", "Not a directory"),
        ("~nosuchuser.st", "unknown user"),
        ("new/a\0b", "NUL"),
        ("", "a directory"),
    ],
)
def test_a_path_that_is_no_file_is_refused_and_nothing_changes(tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    os.symlink("pipe", "to-pipe")
    os.symlink("loop", "loop")
    before = {x: os.lstat(x).st_ino for x in os.listdir()}
    for call in (lambda: pa.save(name, f32(1)), lambda: pa.load(name)):
        with pytest.raises(pa.CheckpointError, match=words):
            call()
    assert {x: os.lstat(x).st_ino for x in os.listdir()} == before


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    foreign(tmp_path / "blob", a=[1])
    (folder / "1.safetensors").symlink_to("../blob")  # As in the Hub's cache.
    foreign(folder / "2.safetensors", b=[2])
    file = folder / "model.safetensors.index.json"
    file.write_text(json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}))
    return file


def test_an_index_or_its_folder_loads(index, backend):
    (index.parent / "pytorch_model.bin.index.json").write_text("{}")
    index.write_text(index.read_text(), encoding="utf-8-sig")
    for place in (index, index.parent, f"{index.parent}/"):
        assert plain(pa.load(place, backend=backend)) == {"a": [1], "b": [2]}
    pa.save(index.parent / "model.safetensors", "single")
    assert pa.load(index.parent) == "single"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{'a'}", "the index is not JSON"),
        ("", "the index is not JSON"),
        ("[" * 100_000, "the index is not JSON"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("[]", "no weight_map"),
        ({"a": 1}, "no weight_map"),
        ({"a": "1.safetensors", "b": "3.safetensors"}, "shard '3.safetensors': .* no such file"),
        ({"a": "2.safetensors"}, "puts 'a' in 2.safetensors, which lacks it"),
        ({"a": "../blob"}, "not inside its own folder"),
        ({"a": "x\\..\\..\\blob"}, "not inside its own folder"),
        ({"a": "BLOB"}, "not inside its own folder"),
        ({"a": "model.safetensors.index.json"}, "not a safetensors file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_index_is_named_and_is_no_missing_file(index, content, words):
    text = content if isinstance(content, str) else json.dumps({"weight_map": content})
    index.write_text(text.replace("BLOB", str(index.parent.parent / "blob")))
    with pytest.raises(pa.CheckpointError, match=words) as caught:
        pa.load(index.parent)
    assert not isinstance(caught.value, FileNotFoundError)


def test_a_tensor_that_the_index_leaves_out_loads_unless_two_shards_have_it(index):
    foreign(index.parent / "2.safetensors", b=[2], c=[3])
    assert plain(pa.load(index)) == {"a": [1], "b": [2], "c": [3]}
    foreign(index.parent / "1.safetensors", a=[1], c=[4])
    with pytest.raises(pa.CheckpointError, match=r"lacks 'c', which 2\.safetensors repeats"):
        pa.load(index)


def test_a_checkpoint_may_have_the_name_of_an_index(index):
    pa.save(index, 7)
    assert pa.load(index) == 7
