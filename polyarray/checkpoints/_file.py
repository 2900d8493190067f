"""Writes and reads the safetensors container."""

import contextlib
import functools
import json
import mmap
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from polyarray._errors import CheckpointError
from polyarray.backend import DType, HostArray, aligned_empty, as_dtype
from polyarray.checkpoints._disk import reading, replacing
from polyarray.checkpoints._format import MOST_HEADER_BYTES, VERSION

_VERSION_KEY = "polyarray.version"
_TREE_KEY = "polyarray.tree"
_SUMS_KEY = "polyarray.checksums"
_HEADER_KEY = "polyarray.header"
_CHANGED = "doesn't match its checksum, so it has changed since it was saved; use another copy"
_BLANK = "0" * 16
_LEAST_MAPPED = 2**18
_as_dtype = functools.cache(as_dtype)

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


def checksum(host: HostArray) -> str:
    import xxhash

    data: Any = host.reshape(-1).view(np.uint8)
    return xxhash.xxh3_64_hexdigest(data)


def write(path: Path, tensors: dict[str, HostArray], tree: Any, metadata: dict[str, str]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    blanks = {_SUMS_KEY: " ".join([_BLANK] * len(tensors)), _HEADER_KEY: _BLANK}
    own = {_VERSION_KEY: str(VERSION), _TREE_KEY: json.dumps(tree, separators=(",", ":"))}
    with replacing(path) as partial:
        try:
            save_file(tensors, partial, metadata | own | blanks)
        except (SafetensorError, UnicodeError) as error:
            limit = f"; it has room for {MOST_HEADER_BYTES:,} bytes, so keep more data in arrays"
            raise CheckpointError(f"{error}{limit * ('too large' in str(error))}") from error
        # The sums are of what was written, since another thread may be changing an array.
        with partial.open("r+b") as stream:
            reader = Reader(stream)
            sums = [checksum(reader.read(name, is_mapped=True)) for name in sorted(tensors)]
            reader.metadata[_SUMS_KEY] = " ".join(sums)
            reader.metadata[_HEADER_KEY] = reader.header_checksum()
            for key, blank in blanks.items():
                field = f'"{key}":"'
                stream.seek(8 + reader.header.index(f'{field}{blank}"'.encode()) + len(field))
                stream.write(reader.metadata[key].encode())


class Reader:
    """An open file whose header safetensors has checked against its length.

    It reads tensors itself, because safetensors gives NumPy no 8-bit floats and no aligned memory.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.header = stream.read(int.from_bytes(stream.read(8), "little"))
        self._start = 8 + len(self.header)
        self._entries: dict[str, Any] = json.loads(self.header)
        self.metadata: dict[str, str] = self._entries.pop("__metadata__", None) or {}
        self.version = _version(self.metadata)
        """That of the format, or 0 for a plain safetensors file."""
        self.checksums: dict[str, str] = {}

    def header_checksum(self) -> str:
        """Sum all but the offsets, on which the tensors' own checksums depend."""
        others = {key: value for key, value in self.metadata.items() if key != _HEADER_KEY}
        layout = {name: [x["dtype"], x["shape"]] for name, x in self._entries.items()}
        text = json.dumps([others, layout], sort_keys=True, separators=(",", ":"))
        return checksum(np.frombuffer(text.encode(), np.uint8))

    def verify(self) -> None:
        """Check the header now, and each tensor when it is read."""
        if self.version >= 3 or _HEADER_KEY in self.metadata:
            if self.metadata.get(_HEADER_KEY) != self.header_checksum():
                raise CheckpointError(f"its header {_CHANGED}")
            sums = self.metadata.get(_SUMS_KEY, "").split()
            if len(sums) != len(self._entries):
                raise corrupt("its checksums don't match its tensors")
            self.checksums = dict(zip(sorted(self._entries), sums))

    def tree(self) -> Any:
        """Give the description of the nest, or `None` for a plain safetensors file."""
        try:
            tree = json.loads(self.metadata.get(_TREE_KEY, "")) if self.version else None
        except RecursionError:
            raise corrupt("it is nested too deeply") from None
        except ValueError as error:
            raise corrupt(f"it is not JSON ({error})") from None
        if self.version and not isinstance(tree, dict):
            raise corrupt("it describes no nest")
        return tree

    @property
    def names(self) -> Collection[str]:
        return self._entries.keys()

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._entries[name]["shape"])

    def dtype(self, name: str) -> DType:
        code = self._entries[name]["dtype"]
        if code not in DTYPES:
            raise CheckpointError(f"the tensor {name!r} has dtype {code}, which NumPy can't hold")
        return _as_dtype(DTYPES[code])

    def read(self, name: str, is_mapped: bool = False, is_verified: bool = False) -> HostArray:
        """Read a tensor. One that is mapped costs no copy, but must not outlive the file."""
        start, end = [self._start + x for x in self._entries[name]["data_offsets"]]
        shape, dtype, lead = self.shape(name), self.dtype(name), start % mmap.ALLOCATIONGRANULARITY
        try:
            if is_mapped and end - start >= _LEAST_MAPPED:
                size, first = end - start + lead, start - lead
                pages = mmap.mmap(
                    self._stream.fileno(), size, access=mmap.ACCESS_COPY, offset=first
                )
                array = np.ndarray(shape, dtype, pages, lead)
            else:
                array = aligned_empty(shape, dtype)
                self._stream.seek(start)
                if self._stream.readinto(array.reshape(-1).view(np.uint8)) != end - start:
                    raise ValueError("the file ends in the middle of it")
        except (ValueError, OverflowError) as error:
            raise CheckpointError(f"the tensor {name!r} can't be read: {error}") from error
        if self.checksums and not is_verified and checksum(array) != self.checksums[name]:
            raise CheckpointError(f"the tensor {name!r} {_CHANGED}")
        return array


def _version(metadata: dict[str, str]) -> int:
    if not any(key.startswith("polyarray.") for key in metadata):
        return 0
    version = metadata.get(_VERSION_KEY, "")
    if version in map(str, range(1, VERSION + 1)):
        return int(version)
    if version.isdecimal() and version.strip("0"):
        raise CheckpointError(
            f"it has format version {version[:20]}, which is newer than this polyarray's "
            f"{VERSION}; upgrade polyarray"
        )
    raise corrupt(f"its format version is {version[:20]!r}")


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
        reader.verify()
        yield reader


def not_as_expected(content: bytes, otherwise: str) -> CheckpointError:
    """Say what a file is, if its first bytes tell."""
    known = [text for start, text in _OTHER_FILES.items() if content.startswith(start)]
    return CheckpointError(f"it is not a safetensors file but {known[0]}" if known else otherwise)
