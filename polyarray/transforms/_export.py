"""Writes a traced function in its framework's own format."""

import functools
import types
from collections.abc import Callable
from typing import Any

from polyarray._errors import BackendError, CheckpointError, Path, format_path
from polyarray._tree import (
    Constant,
    Container,
    Loan,
    Method,
    Node,
    Objects,
    Tie,
    count_leaves,
    engine,
    part_of,
    paths,
)
from polyarray.backend import (
    Array,
    Backend,
    BackendLike,
    Program,
    framework,
    get_backend,
    move,
    owner,
)
from polyarray.checkpoints import as_path, replacing, tensor_name
from polyarray.schema import NestSchema, schema_layout
from polyarray.state import Inventory, Variable, convert
from polyarray.transforms._flat import FlatCall, Frame
from polyarray.transforms._reach import Walker
from polyarray.transforms._traces import as_every_run
from polyarray.transforms._wrapping import bound_module, standing_for


def export(fn: Callable[..., Any], path: Any, *schemas: Any, backend: BackendLike = None) -> None:
    """Write a function with its weights, so that its framework alone can load and run it.

    That is a SavedModel folder, a `torch.export` archive or a serialized `jax.export`. A failed
    export leaves what was there whole.

    Args:
        fn: A pure function, as for `trace`, or a Module or a method of one, from any backend.
        path: The file, or on TensorFlow the folder.
        *schemas: The schema of each argument. A named size stays open.
        backend: The framework. By default, that of a Module's arrays, else the default backend.

    >>> rows = pa.VariableSchema([pa.BATCH, 2], "float32")
    >>> pa.export(lambda x: x.sum(1), "total.pt2", rows, backend="torch")
    >>> torch.export.load("total.pt2").module()(torch.ones(3, 2))
    tensor([2., 2., 2.])
    """
    file = as_path(path, "second")
    standing_for(fn)  # Refuses what isn't a function.
    module, function = bound_module(fn)
    own = Inventory(fn if module is None else module).backend() if backend is None else None
    target = framework(own) or get_backend(backend)
    if module is not None and Inventory(module).backend() not in (None, target):
        module = convert(module, target)
        fn = types.MethodType(function, module)
    node, places, specs = schema_layout(NestSchema({"args": schemas, "kwargs": {}}), target)
    frame = Frame(node, [None] * count_leaves(node), places)
    ways = [frame.path(index)[1:] for index in range(len(places))]
    held = Inventory(fn if module is None else module).by_path()
    weights = {tensor_name(k): x.value if isinstance(x, Variable) else x for k, x in held.items()}

    def arguments(arrays: list[Any]) -> Any:
        given = dict(zip(places, arrays))
        return _plain(node, [given.get(place) for place in range(len(frame.statics))], ())["args"]

    table = Walker(fn).walk(Objects(*frame[:2]), *frame[:2])
    others = [x for x in table.variables if owner(type(x.value)) not in (None, target)]
    loan, flat = Loan({id(x): move(x.value, target) for x in others}), FlatCall(fn, frame, target)

    def call(*plain: Any) -> Any:
        with as_every_run(table), loan.running():
            outputs = flat([functools.reduce(_step, way, plain) for way in ways])
        leaves, own = engine().flatten(flat.output.fill(outputs), None)
        arrays = [_output(x, ("result", *way), target) for x, way in zip(leaves, paths(own))]
        return _plain(own, arrays, ("result",))

    write, folder_mark = target.export(Program(call, arguments, specs, weights))
    try:
        with replacing(file, folder_mark) as partial:
            write(partial)
    except CheckpointError as error:
        raise CheckpointError(f"can't export to {file}: {error}") from error.__cause__


def _step(plain: Any, key: Any) -> Any:
    return plain[str(key) if isinstance(plain, dict) else key]


def _plain(root: Node, leaves: list[Any], start: Path) -> Any:
    """Build a nest from what every format knows: lists, tuples, and dicts with string keys."""
    rest = iter(leaves)

    def build(node: Node, path: Path) -> Any:
        part = part_of(node)
        if not isinstance(part, Container):
            return leaves[part.leaf] if isinstance(part, Tie) else next(rest)
        children = {
            key: build(child, (*path, key))
            for key, child in zip(part.steps, part.children)
            if not isinstance(part_of(child), (Constant, Method))  # A Module's stay behind.
        }
        if part.keys is None and part.order is None:
            items = list(map(children.get, part.steps))
            return items if issubclass(part.cls, list) else tuple(items)
        keys = [part.steps[index] for index in part.order or range(len(part.steps))]
        named = {str(key): children[key] for key in keys if key in children}
        if len(named) != len(children):
            raise BackendError(f"at {format_path(path)}: two keys are the same as text; change one")
        return named

    return build(root, start)


def _output(leaf: Any, path: Path, backend: Backend) -> Array:
    if leaf is None or owner(type(leaf)) is backend:
        return leaf
    if isinstance(leaf, (bool, int, float, complex)):
        return backend.xp.asarray(leaf)
    raise BackendError(
        f"at {format_path(path)}: an exported function returns arrays, numbers and None, but "
        f"this is a {type(leaf).__name__}"
    )
