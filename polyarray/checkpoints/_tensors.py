"""Turns any array into a tensor that safetensors can hold, and back."""

import json
from typing import Any

import numpy as np

from polyarray._errors import CheckpointError
from polyarray.backend import (
    Array,
    Backend,
    DType,
    HostArray,
    adopt,
    host_values,
    hosting_of,
    move,
    native_order,
    owner,
    private_copy,
)
from polyarray.checkpoints import _values
from polyarray.checkpoints._file import DTYPES
from polyarray.checkpoints._read import Entry, distrusting
from polyarray.checkpoints._shards import Readers

_TEXT = "USTO"


def unpacked(leaf: Any) -> tuple[Any, list[str] | None]:
    """Give the plain array inside such things as a random key, with its backend and its label."""
    backend = owner(type(leaf))
    found = None if backend is None else hosting_of(backend).models.pack(leaf)
    return (
        (leaf, None) if backend is None or found is None else (found[0], [backend.name, found[1]])
    )


def to_tensor(array: Array) -> tuple[HostArray, dict[str, Any]]:
    """Give the tensor, and the fields that an entry needs to undo what was done to get it."""
    array, packed = unpacked(array)
    host, fields = host_values(array), {"packed": packed} if packed else {}
    if host.dtype.kind in _TEXT:
        items = _values.encode(host.ravel().tolist(), lambda value: None)
        if _values.has_marker(items):
            raise CheckpointError("safetensors has no dtype for an array of such objects")
        dtype = "T" if host.dtype.kind == "T" else host.dtype.str
        tensor = np.frombuffer(json.dumps(items).encode(), np.uint8)
        return tensor, {**fields, "text": [dtype, host.shape]}
    if host.dtype.name not in DTYPES.values():
        raise CheckpointError(f"safetensors has no dtype {host.dtype}")
    if not (host.flags.c_contiguous and host.dtype.isnative):
        # safetensors writes the bytes as they lie, whatever the strides.
        host = private_copy(host, native_order(host.dtype))
    return host, fields


class Tensors:
    """Reads the arrays that a file's entries stand for."""

    def __init__(self, readers: Readers, decode: Any) -> None:
        self._readers, self._decode = readers, decode

    def shape(self, entry: Entry) -> tuple[int, ...]:
        if "text" not in entry:
            return self._readers[entry["tensor"]].shape(entry["tensor"])
        with distrusting():
            return tuple(map(int, entry["text"][1]))

    def dtype(self, entry: Entry) -> DType | None:
        """Give the dtype, or `None` for strings and objects."""
        return None if "text" in entry else self._readers[entry["tensor"]].dtype(entry["tensor"])

    def host(self, entry: Entry) -> HostArray:
        host = self._readers[entry["tensor"]].read(entry["tensor"])
        if "text" not in entry:
            return host
        with distrusting():
            items = self._decode(json.loads(host.tobytes()))
            result = np.empty(len(items), entry["text"][0])
            if result.dtype.kind not in _TEXT:
                raise ValueError(f"{result.dtype} is no dtype for text")
            for index, item in enumerate(items):  # One by one, since an item may be a list.
                result[index] = item
            return result.reshape(entry["text"][1])

    def array(self, entry: Entry, backend: Backend, device: Any, packed: Any) -> Array:
        """Read an array. It is packed as `packed` says, if that names this backend."""
        host = self.host(entry)
        with distrusting():
            label = str(packed[1]) if packed and packed[0] == backend.name else None
        if label is not None:
            try:
                return move(hosting_of(backend).models.unpack(host, label), backend, device)
            except ValueError as error:
                raise CheckpointError(f"it can't be made a {label}: {error}") from error
        if "text" in entry:
            return host
        return host[()] if entry.get("scalar") and backend.is_host else adopt(host, backend, device)
