"""Writes and reads the safetensors container."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from polyarray._errors import CheckpointError
from polyarray.backend import DType, HostArray, aligned_empty, as_dtype
from polyarray.checkpoints._disk import reading, replacing

NEWEST_VERSION = 2
_VERSION_KEY = "polyarray.version"
_TREE_KEY = "polyarray.tree"

DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def checked_metadata(metadata: Any) -> dict[str, str]:
    if not isinstance(metadata, Mapping | None):
        raise CheckpointError(f"metadata is a dict of strings, found {type(metadata).__name__}")
    for key, value in (metadata or {}).items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise CheckpointError(
                f"metadata maps strings to strings, but has {type(key).__name__} to "
                f"{type(value).__name__} at {key!r}; use str() or json.dumps()"
            )
        if key.startswith("polyarray."):
            raise CheckpointError(f"the metadata key {key!r} is polyarray's own; choose another")
    return dict(metadata or {})


def write(
    path: Path, tensors: dict[str, HostArray], tree: Any, version: int, metadata: dict[str, str]
) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    own = {_VERSION_KEY: str(version), _TREE_KEY: json.dumps(tree, separators=(",", ":"))}
    with replacing(path) as partial:
        try:
            save_file(tensors, partial, {**metadata, **own})
        except (SafetensorError, UnicodeError) as error:
            raise CheckpointError(str(error)) from error


class Reader:
    """An open file whose header safetensors has checked against its length.

    It reads tensors itself, because safetensors gives NumPy no 8-bit floats and no aligned memory.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        length = int.from_bytes(stream.read(8), "little")
        self._start = 8 + length
        self._entries: dict[str, Any] = json.loads(stream.read(length))
        self.tree = _read_tree(self._entries.pop("__metadata__", None) or {})

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._entries[name]["shape"])

    def dtype(self, name: str) -> DType:
        code = self._entries[name]["dtype"]
        if code not in DTYPES:
            raise CheckpointError(f"the tensor {name!r} has dtype {code}, which NumPy can't hold")
        return as_dtype(DTYPES[code])

    def read(self, name: str) -> HostArray:
        try:
            array = aligned_empty(self.shape(name), self.dtype(name))
        except (ValueError, OverflowError) as error:
            raise CheckpointError(f"the tensor {name!r} can't be read: {error}") from error
        self._stream.seek(self._start + self._entries[name]["data_offsets"][0])
        buffer: Any = array.reshape(-1).view(np.uint8)
        if self._stream.readinto(buffer) != array.nbytes:  # type: ignore[attr-defined]
            raise CheckpointError(f"the file ends in the middle of the tensor {name!r}")
        return array


def _read_tree(metadata: dict[str, str]) -> Any:
    """Give the description of the nest, or `None` for a plain safetensors file."""
    if not any(key.startswith("polyarray.") for key in metadata):
        return None
    version = metadata.get(_VERSION_KEY, "")
    if version not in map(str, range(1, NEWEST_VERSION + 1)):
        if version.isdecimal() and version.strip("0"):
            raise CheckpointError(
                f"it has format version {version[:20]}, which is newer than this polyarray's "
                f"{NEWEST_VERSION}; upgrade polyarray"
            )
        raise corrupt(f"its format version is {version[:20]!r}")
    try:
        tree = json.loads(metadata.get(_TREE_KEY, ""))
    except RecursionError:
        raise corrupt("it is nested too deeply") from None
    except ValueError as error:
        raise corrupt(f"it is not JSON ({error})") from None
    if not isinstance(tree, dict):
        raise corrupt("it describes no nest")
    return tree


def corrupt(cause: str) -> CheckpointError:
    return CheckpointError(f"its metadata is corrupt: {cause}")


_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, with no tensors yet; run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, as torch.save, Keras and NumPy write; use that library's loader",
    b"\x89HDF": "an HDF5 file; use the loader of the library that wrote it",
    b"GGUF": "a GGUF file; use a loader for that format",
    b"<!DOCTYPE": "a web page; download the raw file instead",
    b"<!doctype": "a web page; download the raw file instead",
}


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Reader]:
    from safetensors import SafetensorError, safe_open

    with reading(path) as stream:
        try:
            with safe_open(path, "numpy"):
                reader = Reader(stream)
        except SafetensorError as error:
            raise not_as_expected(
                stream.read(32), f"it is truncated, corrupt or not a safetensors file ({error})"
            ) from None
        yield reader


def not_as_expected(content: bytes, otherwise: str) -> CheckpointError:
    """Say what a file is, if its first bytes tell."""
    known = [text for start, text in _OTHER_FILES.items() if content.startswith(start)]
    return CheckpointError(f"it is not a safetensors file but {known[0]}" if known else otherwise)
