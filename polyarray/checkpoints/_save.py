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
from polyarray.backend import Array, HostArray, _dtypes
from polyarray.backend._move import host_values
from polyarray.backend._registry import owner
from polyarray.checkpoints import _file, _values
from polyarray.checkpoints._classes import class_name
from polyarray.checkpoints._format import BUILT_IN, KIND_NAMES, tensor_name
from polyarray.nest import _kinds, _nodes
from polyarray.nest._engine import engine
from polyarray.nest._models import Model, find_models
from polyarray.nest._nodes import Node
from polyarray.schema import NestSchema


def save(path: Any, tree: Any) -> None:
    """Write a nest or a Module to one safetensors file, making its folders if need be.

    A save that fails leaves the file that was there whole.

    >>> pa.save("state.safetensors", {"w": np.ones(2), "step": 7})
    """
    file = _file.as_path(path)
    try:
        leaves, node, _, objects = engine().survey(tree)
        writer = _Writer(leaves, find_models(leaves, node, objects))
        description = writer.describe(node, ())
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


class _Writer:
    def __init__(self, leaves: list[Any], models: list[Model]) -> None:
        self.tensors: dict[str, HostArray] = {}
        self.left_out: list[str] = []
        """The leaves that may hold state, but can't be written."""
        self._leaves = iter(leaves)
        self._models = {id(model.value): model for model in models}
        self._native_names: dict[int, str] = {}

    def describe(self, node: Node, path: Path) -> dict[str, Any]:
        if node is None:
            leaf = next(self._leaves)
            if owner(type(leaf)) is None:
                return self._other_leaf(leaf, path)
            scalar = {"scalar": True} if isinstance(leaf, np.generic) else {}
            return {"tensor": self._store(leaf, path), **scalar}
        kind, cls, _, aux, nodes = node
        if kind == _kinds.VARIABLE:
            return {**self.describe(None, path), "variable": {"name": aux[0], "trainable": aux[1]}}
        if kind == _kinds.TIE:
            return {"tie": aux}
        if kind == _kinds.METHOD:
            return {"method": getattr(aux, "__name__", "")}
        if kind == _kinds.STATIC:
            value = _nodes.static_value(node)
            return {"static": _encode(value), **self._model(value, path)}
        entry: dict[str, Any] = {"kind": KIND_NAMES[kind]}
        if entry["kind"] not in BUILT_IN:
            entry["class"] = class_name(cls)
        keys = _nodes.keys_of(node)
        if node[2] or kind == _kinds.NAMEDTUPLE:
            entry["keys"] = [self._key(key, path) for key in keys]
        if _nodes.is_mapping(node):
            entry["order"] = _nodes.key_order(node)
        if kind == _kinds.MAPPING:
            entry["aux"] = _encode(aux[1])
        elif kind == _kinds.REGISTERED:
            entry["aux"] = _encode(aux.value)
        elif kind == _kinds.FOREIGN:
            entry["aux"] = _encode(aux[1].value)
        entry["children"] = []
        for key, child in zip(keys, nodes):
            entry["children"].append(self.describe(child, (*path, key)))
        return entry

    def _other_leaf(self, leaf: Any, path: Path) -> dict[str, Any]:
        value, model = _encode(leaf), self._model(leaf, path)
        if isinstance(value, dict) and "marker" in value and not (model or callable(leaf)):
            self.left_out.append(f"{value['marker']} at {format_path(path)}")
        return {"value": value, **model}

    def _key(self, key: Any, path: Path) -> Any:
        encoded = _encode(key)
        if isinstance(encoded, dict) and '{"marker":' in json.dumps(encoded):
            raise located(CheckpointError(f"the key {key!r} can't be written as JSON"), path)
        return encoded

    def _model(self, value: Any, path: Path) -> dict[str, Any]:
        if id(value) not in self._models:
            return {}
        names = {}
        for name, native, _ in self._models[id(value)].variables:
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
            host = _dtypes.private_copy(host, _dtypes.native_order(host.dtype))
        name = tensor_name(path)
        while name in self.tensors or name == "__metadata__":
            name += f"#{len(self.tensors)}"
        self.tensors[name] = host
        return name
