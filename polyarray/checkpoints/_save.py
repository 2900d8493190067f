"""Turns a nest into named tensors and a JSON description."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from polyarray._errors import (
    CheckpointError,
    ConversionError,
    NestError,
    Path,
    format_path,
    located,
)
from polyarray._tree import (
    Constant,
    Container,
    Leaf,
    Method,
    Node,
    Tie,
    container_of,
    engine,
    part_of,
)
from polyarray.backend import Array, Extra, HostArray, ModelState, owner
from polyarray.checkpoints import _file, _tensors, _values
from polyarray.checkpoints._classes import class_name
from polyarray.checkpoints._disk import as_path
from polyarray.checkpoints._format import BUILT_IN, tensor_name
from polyarray.checkpoints._held import Held, held_in, value_of
from polyarray.checkpoints._loss import holds_arrays, holds_state
from polyarray.schema import NestSchema
from polyarray.state import Inventory, identity

_MOST_NAMED = 12


def save(path: Any, tree: Any, *, metadata: Mapping[str, str] | None = None) -> None:
    """Write a nest or a Module to one safetensors file, making its folders if need be.

    A save that fails leaves the file that was there whole. State that the file can't hold gives a
    warning with its path.

    Args:
        path: The file.
        tree: Any nest or Module, which may hold a framework's own models and optimizers.
        metadata: Strings to add to the file's header, such as `{"format": "pt"}`.

    >>> pa.save("state.safetensors", {"w": np.ones(2), "step": 7})
    """
    file = as_path(path)
    try:
        header = _file.checked_metadata(metadata)
        inventory = Inventory(tree)
        writer = _Writer(held_in(inventory))
        description = writer.whole(inventory)
        if writer.left_out:
            found = ", ".join(writer.left_out[:_MOST_NAMED])
            more = len(writer.left_out) - _MOST_NAMED
            warnings.warn(
                f"{file} will lack {found}{f' and {more} more' * (more > 0)}; loading takes it "
                "from like=. To save it, keep it in Variables, containers, dataclasses or Modules; "
                "to leave it out, give its attribute a name that ends in '_'",
                stacklevel=2,
            )
        _file.write(file, writer.tensors, description, writer.version, header)
    except (CheckpointError, ConversionError, NestError) as error:
        raise CheckpointError(f"can't save {file}: {error}") from error.__cause__


def _encode(value: Any) -> Any:
    def nest_schema(schema: Any) -> Any:
        if type(schema) is not NestSchema:
            return None
        return {"nest_schema": _Writer([]).nest(schema._leaves(), schema._node, ())}

    return _values.encode(value, nest_schema)


class _Writer:
    def __init__(self, held: list[Held]) -> None:
        self.tensors: dict[str, HostArray] = {}
        self.left_out: list[str] = []
        """The places that may hold state, but can't be written."""
        self.version = 1
        """The oldest version of the format that has all that was written."""
        self._leaves: Iterator[Any] = iter(())
        self._held = {id(x.value): x for x in held}
        self._names: dict[int, str] = {}
        """The tensor of each of the framework's variables."""
        self._extras: list[tuple[dict[str, Any], str, Extra, Path]] = []

    def whole(self, inventory: Inventory) -> dict[str, Any]:
        description = self.nest(inventory.leaves, inventory.node, ())
        # These come last, since they name the tensors of the variables that they train.
        for entry, name, extra, path in self._extras:
            self._add_extra(entry, name, extra, path)
        return description

    def _add_extra(self, entry: dict[str, Any], name: str, extra: Extra, path: Path) -> None:
        count = len(self.tensors)
        try:
            tree = self.nest(*engine().flatten(extra.value, None), path)
        except (CheckpointError, NestError) as error:  # The weights are still worth saving.
            self.left_out.append(f"{format_path(path)} ({error})")
            self.tensors = dict(list(self.tensors.items())[:count])
            return
        trains = [self._names.get(identity(x)) for x in extra.trains]
        entry.setdefault("extras", {})[name] = {"tree": tree, "trains": trains}
        self.version = 2

    def nest(self, leaves: list[Any], node: Node, path: Path) -> dict[str, Any]:
        self._leaves = iter(leaves)
        return self.describe(node, path)

    def describe(self, node: Node, path: Path) -> dict[str, Any]:
        match part_of(node):
            case Leaf(None):
                return self._leaf(path)
            case Leaf((name, trainable)):
                return {**self._leaf(path), "variable": {"name": name, "trainable": trainable}}
            case Tie(index):
                return {"tie": index}
            case Method(function):
                return {"method": getattr(function, "__name__", "")}
            case Constant(value):
                return self._other("static", value, path)
        return self._container(container_of(node), path)

    def _container(self, part: Container, path: Path) -> dict[str, Any]:
        entry: dict[str, Any] = {"kind": part.kind}
        if part.kind not in BUILT_IN:
            entry["class"] = class_name(part.cls)
        if part.keys is not None:
            entry["keys"] = [self._key(key, path) for key in part.keys]
        if part.order is not None:
            entry["order"] = part.order
        if part.kind in ("mapping", "registered", "foreign"):
            entry["aux"] = _encode(part.data)
            if _values.has_marker(entry["aux"]) and holds_arrays(part.data, self._held):
                self.left_out.append(f"the static data of {format_path(path)}")
        for name, value in (part.attributes or {}).items():
            if _values.has_marker(encoded := _encode(value)):
                self.left_out.append(f"the attribute {name!r} of {format_path(path)}")
            else:
                entry.setdefault("attributes", {})[name] = encoded
        entry["children"] = []
        for key, child in zip(part.steps, part.children):
            entry["children"].append(self.describe(child, (*path, key)))
        return entry

    def _leaf(self, path: Path) -> dict[str, Any]:
        leaf = next(self._leaves)
        if owner(type(leaf)) is None:
            return self._other("value", leaf, path)
        entry = self._store(leaf, path)
        self._names.setdefault(id(leaf), entry["tensor"])
        return {**entry, "scalar": True} if isinstance(leaf, np.generic) else entry

    def _other(self, field: str, value: Any, path: Path) -> dict[str, Any]:
        entry = {field: _encode(value)}
        if id(value) in self._held:
            self._add_state(entry, self._held[id(value)].state, path)
        elif _values.has_marker(entry[field]):
            is_data = field == "value" and not callable(value)
            if is_data or holds_state(value, self._held):
                what = _values.marker(value)["marker"]
                self.left_out.append(f"{what} at {format_path(path)}")
        return entry

    def _key(self, key: Any, path: Path) -> Any:
        encoded = _encode(key)
        if _values.has_marker(encoded):
            raise located(CheckpointError(f"the key {key!r} can't be written as JSON"), path)
        return encoded

    def _add_state(self, entry: dict[str, Any], state: ModelState, path: Path) -> None:
        entry["model"], seen = {}, set()
        for name, native in state.variables.items():
            if (key := identity(native)) not in self._names:
                self._names[key] = self._store(value_of(native), (*path, name))["tensor"]
            if key not in seen:
                seen.add(key)
                entry["model"][name] = self._names[key]
        self._extras += [(entry, name, x, (*path, name)) for name, x in state.extras.items()]
        self.left_out += [f"the state of {name} in {format_path(path)}" for name in state.lost]

    def _store(self, array: Array, path: Path) -> dict[str, Any]:
        try:
            host, fields = _tensors.to_tensor(array)
        except (CheckpointError, ConversionError) as error:
            raise located(CheckpointError(str(error)), path) from error.__cause__
        name = tensor_name(path)
        while name in self.tensors or name == "__metadata__":
            name += f"#{len(self.tensors)}"
        self.tensors[name] = host
        self.version = 2 if fields else self.version
        return {"tensor": name, **fields}
