"""Turns a nest into named tensors and a JSON description."""

import json
import warnings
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
from polyarray._tree import Constant, Container, Leaf, Method, Node, Tie, container_of, part_of
from polyarray.backend import Array, HostArray, host_values, native_order, owner, private_copy
from polyarray.checkpoints import _file, _values
from polyarray.checkpoints._classes import class_name
from polyarray.checkpoints._format import BUILT_IN, tensor_name
from polyarray.schema import NestSchema
from polyarray.state import Inventory, Model


def save(path: Any, tree: Any) -> None:
    """Write a nest or a Module to one safetensors file, making its folders if need be.

    A save that fails leaves the file that was there whole.

    >>> pa.save("state.safetensors", {"w": np.ones(2), "step": 7})
    """
    file = _file.as_path(path)
    try:
        inventory = Inventory(tree)
        writer = _Writer(inventory.leaves, inventory.models)
        description = writer.describe(inventory.node, ())
        if writer.left_out:
            found = ", ".join(writer.left_out[:5])
            warnings.warn(f"{file} will lack {found}; loading takes it from like=", stacklevel=2)
        _file.write(file, writer.tensors, description)
    except (CheckpointError, NestError) as error:
        raise CheckpointError(f"can't save {file}: {error}") from error.__cause__


def _encode(value: Any) -> Any:
    def nest_schema(schema: Any) -> Any:
        if type(schema) is not NestSchema:
            return None
        return {"nest_schema": _Writer(schema._leaves(), []).describe(schema._node, ())}

    return _values.encode(value, nest_schema)


def _has_marker(encoded: Any) -> bool:
    return isinstance(encoded, dict) and '{"marker":' in json.dumps(encoded)


class _Writer:
    def __init__(self, leaves: list[Any], models: list[Model]) -> None:
        self.tensors: dict[str, HostArray] = {}
        self.left_out: list[str] = []
        """The leaves that may hold state, but can't be written."""
        self._leaves = iter(leaves)
        self._models = {id(model.value): model for model in models}
        self._native_names: dict[int, str] = {}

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
                return {"static": _encode(value), **self._model(value, path)}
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
        for name, value in (part.attributes or {}).items():
            if _has_marker(encoded := _encode(value)):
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
            return self._other_leaf(leaf, path)
        scalar = {"scalar": True} if isinstance(leaf, np.generic) else {}
        return {"tensor": self._store(leaf, path), **scalar}

    def _other_leaf(self, leaf: Any, path: Path) -> dict[str, Any]:
        value, model = _encode(leaf), self._model(leaf, path)
        if isinstance(value, dict) and "marker" in value and not (model or callable(leaf)):
            self.left_out.append(f"{value['marker']} at {format_path(path)}")
        return {"value": value, **model}

    def _key(self, key: Any, path: Path) -> Any:
        encoded = _encode(key)
        if _has_marker(encoded):
            raise located(CheckpointError(f"the key {key!r} can't be written as JSON"), path)
        return encoded

    def _model(self, value: Any, path: Path) -> dict[str, Any]:
        if id(value) not in self._models:
            return {}
        names = {}
        for variable in self._models[id(value)].variables:
            name, native = variable.name, variable.value
            if id(native) not in self._native_names:
                self._native_names[id(native)] = self._store(native, (*path, name))
            names[name] = self._native_names[id(native)]
        return {"model": names}

    def _store(self, array: Array, path: Path) -> str:
        try:
            host = host_values(array)
        except ConversionError as error:
            raise located(CheckpointError(str(error)), path) from error.__cause__
        if host.dtype.name not in _file.DTYPES.values():
            raise located(CheckpointError(f"safetensors has no dtype {host.dtype}"), path)
        if not (host.flags.c_contiguous and host.dtype.isnative):
            # safetensors writes the bytes as they lie, whatever the strides.
            host = private_copy(host, native_order(host.dtype))
        name = tensor_name(path)
        while name in self.tensors or name == "__metadata__":
            name += f"#{len(self.tensors)}"
        self.tensors[name] = host
        return name
