"""Writes a traced function in its framework's own format."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from polyarray._errors import BackendError, CheckpointError, Path, format_path
from polyarray._tree import (
    Constant,
    Container,
    Method,
    Node,
    Tie,
    count_leaves,
    engine,
    part_of,
    paths,
)
from polyarray.backend import Array, Backend, BackendLike, Program, get_backend, hosting_of, owner
from polyarray.checkpoints import as_path, replacing, tensor_name
from polyarray.module import Module
from polyarray.schema import NestSchema, schema_layout
from polyarray.state import Inventory
from polyarray.transforms import trace


def export(fn: Callable[..., Any], path: Any, *schemas: Any, backend: BackendLike = None) -> None:
    """Write a function with its weights, so that its framework alone can load and run it.

    That is a SavedModel folder, a `torch.export` archive or a serialized `jax.export`. A failed
    export leaves what was there whole.

    Args:
        fn: A pure function or a Module, as for `trace`.
        path: The file, or on TensorFlow the folder.
        *schemas: The schema of each argument. A named size stays open.
        backend: The framework. By default, that of a Module's arrays, else the default backend.

    >>> rows = pa.VariableSchema([pa.BATCH, 2], "float32")
    >>> pa.export(lambda x: x.sum(1), "total.pt2", rows, backend="torch")
    >>> torch.export.load("total.pt2").module()(torch.ones(3, 2))
    tensor([2., 2., 2.])
    """
    file = as_path(path, "second")
    module = fn if isinstance(fn, Module) else getattr(fn, "__self__", None)
    inventory = Inventory(module if isinstance(module, Module) else ())
    own = inventory.backend() if backend is None else None
    target = get_backend(backend) if own is None or own.is_host else own
    traced = trace(fn, *schemas, backend=target)
    node, places, specs = schema_layout(NestSchema({"args": schemas, "kwargs": {}}), target)

    def arguments(arrays: list[Any]) -> tuple[Any, ...]:
        leaves: list[Any] = [None] * count_leaves(node)
        for place, array in zip(places, arrays):
            leaves[place] = array
        given: tuple[Any, ...] = engine().unflatten(node, leaves)["args"]
        return given

    all_paths = paths(node)
    ways = [all_paths[place][1:] for place in places]

    def call(*plain: Any) -> Any:
        arrays = [functools.reduce(_step, way, plain) for way in ways]
        return _plain(traced(*arguments(arrays)), ("result",), functools.partial(_output, target))

    weights = {tensor_name(k): getattr(x, "value", x) for k, x in inventory.by_path().items()}
    hosting = hosting_of(target)
    write = hosting.export(
        Program(
            call, lambda x: _plain(arguments(x), ("args",), lambda leaf, _: leaf), specs, weights
        )
    )
    try:
        with replacing(file, hosting.folder_mark) as partial:
            write(partial)
    except CheckpointError as error:
        raise CheckpointError(f"can't export to {file}: {error}") from error.__cause__


def _step(plain: Any, key: Any) -> Any:
    return plain[str(key) if isinstance(plain, dict) else key]


def _plain(tree: Any, path: Path, finish: Callable[[Any, Path], Any]) -> Any:
    """Rebuild a nest from what every format knows: lists, tuples, and dicts with string keys."""
    leaves, node = engine().flatten(tree, None)
    finished = [finish(leaf, (*path, *way)) for way, leaf in zip(paths(node), leaves)]
    return _build(node, path, iter(finished), finished)


def _build(node: Node, path: Path, rest: Iterator[Any], leaves: list[Any]) -> Any:
    part = part_of(node)
    if not isinstance(part, Container):
        return leaves[part.leaf] if isinstance(part, Tie) else next(rest)
    children = {
        key: _build(child, (*path, key), rest, leaves) if _has_data(child) else None
        for key, child in zip(part.steps, part.children)
    }
    if part.keys is None and part.order is None:
        return list(children.values()) if issubclass(part.cls, list) else tuple(children.values())
    kept = {key for key, child in zip(part.steps, part.children) if _has_data(child)}
    order = [part.steps[index] for index in part.order or range(len(children))]
    named = {str(key): children[key] for key in order if key in kept}
    if len(named) != len(kept):
        raise BackendError(f"at {format_path(path)}: two keys are the same as text; change one")
    return named


def _has_data(node: Node) -> bool:
    """A Module's static values stay behind."""
    return not isinstance(part_of(node), (Constant, Method))


def _output(backend: Backend, leaf: Any, path: Path) -> Array:
    if leaf is None or owner(type(leaf)) is backend:
        return leaf
    if isinstance(leaf, (bool, int, float, complex)):
        return backend.xp.asarray(leaf)
    raise BackendError(
        f"at {format_path(path)}: an exported function returns arrays, numbers and None, but "
        f"this is a {type(leaf).__name__}"
    )
