"""Reads a checkpoint, by the file's own description or by an example."""

import warnings
from typing import Any, TypeVar, overload

from polyarray._arguments import as_switch
from polyarray._errors import CheckpointError, ConversionError, NestError, format_problems
from polyarray.backend import BackendLike, as_dtype, category, get_backend
from polyarray.checkpoints._build import Builder, decode
from polyarray.checkpoints._classes import ClassFinder
from polyarray.checkpoints._disk import as_path
from polyarray.checkpoints._in_place import write_in_place
from polyarray.checkpoints._matching import Matcher
from polyarray.checkpoints._names import Names, Rename
from polyarray.checkpoints._opening import ABSENT
from polyarray.checkpoints._read import Entry, parse
from polyarray.checkpoints._shards import open_tensors
from polyarray.checkpoints._tensors import Tensors

_Tree = TypeVar("_Tree")


@overload
def load(
    path: Any,
    *,
    like: None = None,
    rename: Rename = None,
    partial: bool = False,
    backend: BackendLike = None,
    device: Any = None,
    dtype: Any = None,
) -> Any: ...
@overload
def load(
    path: Any,
    *,
    like: _Tree,
    rename: Rename = None,
    partial: bool = False,
    backend: BackendLike = None,
    device: Any = None,
    dtype: Any = None,
) -> _Tree: ...
def load(
    path: Any,
    *,
    like: Any = None,
    rename: Rename = None,
    partial: bool = False,
    backend: BackendLike = None,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """Read a checkpoint. It runs no code from the file, and imports nothing that the file names.

    Args:
        path: A safetensors file, a Hugging Face `*.index.json`, or a folder with one of those.
            A file from another tool loads as a dict.
        like: A nest or Module that supplies classes, code and placement. It is left as it is,
            except that a framework's own models and optimizers in it are updated in place.
        rename: A function or a dict that maps a dotted name in the file to that in `like`, or to
            `None` to skip it. A dict's key also stands for every name under it.
        partial: Whether `like` may keep what the file lacks.
        backend: Where the arrays go. By default, each goes where that of `like` is.
        device: Their device. By default, that of each array in `like`.
        dtype: The dtype to which floating tensors are cast as they are read.

    >>> pa.save("state.safetensors", {"w": np.ones(2), "step": 7})
    >>> pa.load("state.safetensors")
    {'w': array([1., 1.]), 'step': 7}
    >>> like = {"body": np.zeros(2), "head": np.zeros(1)}
    >>> pa.load("state.safetensors", like=like, rename={"w": "body", "step": None}, partial=True)
    {'body': array([1., 1.]), 'head': array([0.])}
    """
    return load_as(None, path, like, rename, partial, backend, device, dtype)


def load_as(
    cls: type | None,
    path: Any,
    like: Any,
    rename: Rename,
    partial: bool,
    backend: BackendLike,
    device: Any,
    dtype: Any = None,
) -> Any:
    """Load, and insist on an instance of `cls` unless that is `None`."""
    file, classes = as_path(path), ClassFinder(cls)
    try:
        as_switch(partial, "partial", CheckpointError)
        if cls is not None and like is not None and not isinstance(like, cls):
            raise CheckpointError(f"like= must be a {cls.__qualname__}")
        if dtype is not None and category(dtype := as_dtype(dtype)) != "float":
            raise CheckpointError(f"dtype is a floating one, such as 'float32', found {dtype}")
        chosen = None if backend is None else get_backend(backend)
        with open_tensors(file) as (readers, version, tree):
            if like is None and (partial or (rename is not None and version)):
                raise CheckpointError(f"{'partial' if partial else 'rename'}= needs like= too")
            if version:
                root = parse(tree, readers, lambda key: decode(key, classes))
            else:
                root = _as_dict(list(readers), rename if like is None else None)
            tensors = Tensors(readers, lambda data: decode(data, classes))
            matcher = Matcher(tensors, classes, version, rename, partial)
            plan = matcher.match(root, ABSENT if like is None else like)
            builder = Builder(matcher, tensors, classes, plan, chosen, device, dtype)
            result = builder.build(plan)
            if cls is not None and not isinstance(result, cls):
                raise CheckpointError(
                    f"it holds a {type(result).__qualname__}, not a {cls.__qualname__}; use pa.load"
                )
            write_in_place(matcher, tensors, builder.build, chosen, dtype)
    except (CheckpointError, ConversionError, NestError) as error:
        kind = type(error) if isinstance(error, FileNotFoundError) else CheckpointError
        raise kind(f"can't load {file}: {error}") from error.__cause__
    notes = [
        f"several classes are named {name}, and the latest is used; pass like= an instance of the "
        "one that you mean"
        for name in classes.doubts
    ]
    if problems := matcher.notes + builder.notes:
        notes.append(format_problems("matching it to like", problems))
    for note in notes:
        warnings.warn(f"loading {file}: {note}", stacklevel=3)
    return result


def _as_dict(names: list[str], rename: Rename) -> Entry:
    """Describe a file that has no description of its own."""
    parts: Any = [(name, Entry({"tensor": name})) for name in names]
    if rename is not None and parts:
        leaves = Names(Entry({"kind": "dict"}, parts), rename, has_statics=False).leaves
        parts = [(path[0], entry) for path, entry in leaves]
    return Entry({"kind": "dict"}, parts)
