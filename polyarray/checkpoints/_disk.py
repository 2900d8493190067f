"""Reads a path, opens a file, and replaces one in a single step."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from polyarray._errors import CheckpointError


class _MissingFileError(CheckpointError, FileNotFoundError):
    """Lets a script that resumes if it can catch what it would catch from `open`."""


def as_path(path: Any, position: str = "first") -> Path:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise CheckpointError(
            f"the {position} argument is a file's path, found {type(path).__name__}"
        )
    text = os.fsdecode(path)
    if "\0" in text:
        raise CheckpointError(f"the path {text!r} has a NUL character")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise CheckpointError(
            f"the path {text} starts with the home of an unknown user; for a name that begins "
            f"with ~, write {Path.cwd() / text}"
        ) from None


def _refuse_special(mode: int) -> None:
    """Opening a pipe would wait for ever, and replacing a device would harm the machine."""
    if not stat.S_ISREG(mode):
        what = "a directory" if stat.S_ISDIR(mode) else "a pipe, a socket or a device"
        raise CheckpointError(f"it is {what}, not a file")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    try:
        _refuse_special(path.stat().st_mode)
        with path.open("rb") as stream:
            yield stream
    except FileNotFoundError:
        raise _MissingFileError("there is no such file") from None
    except OSError as error:
        raise CheckpointError(error.strerror or str(error)) from error


@contextlib.contextmanager
def replacing(path: Path, folder_mark: str | None = None) -> Iterator[Path]:
    """Give a place to write to, and move what is there to `path` once it is safely on disk.

    With `folder_mark`, that is a folder. It replaces only an empty one, or one with such a file.
    """
    try:
        path = Path(os.path.realpath(path))  # A link keeps pointing at the checkpoint.
        mode = _check_replaceable(path, folder_mark)
        path.parent.mkdir(parents=True, exist_ok=True)
        import tempfile  # Slow to import, and few programs need it.

        with tempfile.TemporaryDirectory(".partial", ".polyarray-", path.parent) as scratch:
            partial, old = Path(scratch, "new"), Path(scratch, "old")
            if mode is None and folder_mark is None:
                old.touch()  # safetensors makes its files private, whatever the umask.
                mode = old.stat().st_mode
            yield partial
            for part in [*partial.rglob("*"), partial]:
                _flush(part)
            if mode is not None:
                partial.chmod(stat.S_IMODE(mode))
            _move(partial, path, old)
        _flush(path.parent)
    except OSError as error:
        raise CheckpointError(str(error)) from error


def _check_replaceable(path: Path, folder_mark: str | None) -> int | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if folder_mark is None:
        _refuse_special(mode)
    elif not stat.S_ISDIR(mode) or not ((path / folder_mark).exists() or not os.listdir(path)):
        raise CheckpointError(f"it exists, and is not a folder with a {folder_mark}; pick another")
    return mode


def _move(new: Path, path: Path, old: Path) -> None:
    if not path.is_dir():
        new.replace(path)
        return
    path.rename(old)  # No system call replaces a folder that has files in it.
    try:
        new.rename(path)
    except BaseException:
        old.rename(path)
        raise


def _flush(path: Path) -> None:
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
