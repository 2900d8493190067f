"""Reads a checkpoint, by the file's own description or by an example."""

import warnings
from typing import Any, TypeVar, overload

from polyarray._arguments import as_switch
from polyarray._errors import CheckpointError, ConversionError, format_problems
from polyarray.backend import BackendLike, get_backend, resolve_device
from polyarray.checkpoints._classes import ClassFinder
from polyarray.checkpoints._disk import as_path
from polyarray.checkpoints._like import Loader, warn
from polyarray.checkpoints._matching import Rename, clash, renamed
from polyarray.checkpoints._shards import open_tensors
from polyarray.checkpoints._source import Source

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
) -> _Tree: ...
def load(
    path: Any,
    *,
    like: Any = None,
    rename: Rename = None,
    partial: bool = False,
    backend: BackendLike = None,
    device: Any = None,
) -> Any:
    """Read a checkpoint. It runs no code from the file, and imports nothing that the file names.

    Args:
        path: A safetensors file, a Hugging Face `*.index.json`, or a folder with one of those.
            A file from another tool loads as a dict.
        like: A nest or Module that supplies the structure and the static values. It is left as it
            is, except that a framework's own models and optimizers in it are updated in place.
        rename: A function or a dict that maps a dotted name in the file to that in `like`, or to
            `None` to skip it. A name that the dict lacks stays as it is.
        partial: Whether `like` may keep what the file lacks.
        backend: Where the arrays go. By default, each goes where that of `like` is.
        device: Their device. By default, that of each array in `like`.

    >>> pa.save("state.safetensors", {"w": np.ones(2), "step": 7})
    >>> pa.load("state.safetensors")
    {'w': array([1., 1.]), 'step': 7}
    >>> like = {"body": np.zeros(2), "head": np.zeros(1)}
    >>> pa.load("state.safetensors", like=like, rename={"w": "body", "step": None}, partial=True)
    {'body': array([1., 1.]), 'head': array([0.])}
    """
    return load_as(None, path, like, rename, partial, backend, device)


def load_as(
    cls: type | None,
    path: Any,
    like: Any,
    rename: Rename,
    partial: bool,
    backend: BackendLike,
    device: Any,
) -> Any:
    """Load, and insist on an instance of `cls` unless that is `None`."""
    file, classes = as_path(path), ClassFinder(cls)
    try:
        as_switch(partial, "partial", CheckpointError)
        if cls is not None and like is not None and not isinstance(like, cls):
            raise CheckpointError(f"like= must be a {cls.__qualname__}")
        with open_tensors(file) as (readers, tree):
            if like is not None:
                source = Source(readers, tree, _keys(list(readers), None), classes)
                loader = Loader(source, like, backend, device)
                loader.match(rename, partial)
                return loader.load(file)
            if partial or (rename is not None and tree is not None):
                raise CheckpointError(f"{'partial' if partial else 'rename'}= needs like= too")
            source = Source(readers, tree, _keys(list(readers), rename), classes)
            target = get_backend(backend)
            result = source.rebuild(None, target, resolve_device(device, target), {})
        if cls is not None and not isinstance(result, cls):
            raise CheckpointError(
                f"it holds a {type(result).__qualname__}, not a {cls.__qualname__}; use pa.load"
            )
    except (CheckpointError, ConversionError) as error:
        kind = type(error) if isinstance(error, FileNotFoundError) else CheckpointError
        raise kind(f"can't load {file}: {error}") from error.__cause__
    warn(file, source.changes, [])
    for name in classes.doubts:
        warnings.warn(
            f"loading {file}: several classes are named {name}, and the latest is used; pass "
            "like= an instance of the one that you mean",
            stacklevel=3,
        )
    return result


def _keys(names: list[str], rename: Rename) -> dict[str, str]:
    """Map the name of each tensor that isn't skipped to its new name."""
    keys = {name: new for name, new in zip(names, renamed(names, rename)) if new is not None}
    firsts: dict[str, str] = {}
    problems = [
        clash(firsts[x], name, x) for name, x in keys.items() if firsts.setdefault(x, name) != name
    ]
    if problems:
        raise CheckpointError(format_problems("renaming it", problems))
    return keys
