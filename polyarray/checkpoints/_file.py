"""Writes and reads the safetensors container."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from polyarray._errors import CheckpointError
from polyarray.backend import DType, HostArray, aligned_empty, as_dtype

VERSION = 1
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


def as_path(path: Any) -> Path:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise CheckpointError(f"the first argument is a file's path, found {type(path).__name__}")
    return Path(os.fsdecode(path)).expanduser()


def write(path: Path, tensors: dict[str, HostArray], tree: Any) -> None:
    """Replace the file in one step, once the new one is safely on disk."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    metadata = {_VERSION_KEY: str(VERSION), _TREE_KEY: json.dumps(tree, separators=(",", ":"))}
    path = path.resolve()  # A link keeps pointing at the checkpoint.
    partial = path.parent / f".polyarray-{os.urandom(8).hex()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        # safetensors makes its files private, whatever the umask.
        mode = stat.S_IMODE((path if path.exists() else partial).stat().st_mode)
        save_file(tensors, partial, metadata)
        _flush(partial, os.O_RDWR)
        partial.chmod(mode)
        partial.replace(path)
        if os.name == "posix":
            _flush(path.parent, os.O_RDONLY)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(str(error)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
    if version != str(VERSION):
        if version.isdecimal() and version.strip("0"):
            raise CheckpointError(
                f"it has format version {version[:20]}, which is newer than this polyarray's "
                f"{VERSION}; upgrade polyarray"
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


class _MissingFileError(CheckpointError, FileNotFoundError):
    """Lets a script that resumes if it can catch what it would catch from `open`."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Reader]:
    from safetensors import SafetensorError, safe_open

    try:
        with path.open("rb") as stream:
            with safe_open(path, "numpy"):
                reader = Reader(stream)
            yield reader
    except SafetensorError as error:
        raise CheckpointError(
            f"it is truncated, corrupt or not a safetensors file ({error})"
        ) from None
    except FileNotFoundError:
        raise _MissingFileError("there is no such file") from None
    except OSError as error:
        raise CheckpointError(error.strerror or str(error)) from error
