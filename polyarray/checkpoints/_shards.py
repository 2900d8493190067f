"""Opens a checkpoint that is one file, or a Hugging Face folder or index of several."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from polyarray._errors import CheckpointError
from polyarray.checkpoints._disk import reading
from polyarray.checkpoints._file import Reader, not_as_expected, opened
from polyarray.checkpoints._format import MOST_HEADER_BYTES

_SINGLE = "model.safetensors"

Readers = dict[str, Reader]
"""The open file that holds each tensor."""


@contextlib.contextmanager
def open_tensors(path: Path) -> Iterator[tuple[Readers, int, Any]]:
    """Give the tensors, the format's version, and the description of the nest if there is one."""
    path = _choose(path) if os.path.isdir(path) else path
    with contextlib.ExitStack() as stack:
        if (shards := _read_index(path)) is None:
            reader = stack.enter_context(opened(path))
            yield dict.fromkeys(reader.names, reader), reader.version, reader.tree()
            return
        files = {x: _open_shard(stack, path.parent, x) for x in dict.fromkeys(shards.values())}
        for name, shard in shards.items():
            if name not in files[shard].names:
                raise CheckpointError(f"the index puts {name!r} in {shard}, which lacks it")
        readers = {name: files[shard] for name, shard in shards.items()}
        for shard, reader in files.items():
            for name in reader.names:
                if name not in shards and readers.setdefault(name, reader) is not reader:
                    raise CheckpointError(f"the index lacks {name!r}, which {shard} repeats")
        yield readers, 0, None


def _choose(folder: Path) -> Path:
    """Pick the file that Hugging Face's own loader would."""
    for pattern in (_SINGLE, f"{_SINGLE}.index.json", "*.safetensors.index.json", "*.index.json"):
        found = sorted(x for x in folder.glob(pattern) if not x.name.startswith("."))
        if len(found) > 1:
            names = ", ".join(x.name for x in found)
            raise CheckpointError(f"the directory has several indexes ({names}); name one")
        if found:
            return found[0]
    raise CheckpointError(f"it is a directory with no {_SINGLE} and no *.index.json; name a file")


def _read_index(path: Path) -> dict[str, str] | None:
    if not path.name.lower().endswith(".json"):
        return None
    with reading(path) as stream:
        content = stream.read(8)
        if content[4:] == bytes(4):  # The length of a safetensors header, whatever the name.
            return None
        if os.fstat(stream.fileno()).st_size > MOST_HEADER_BYTES:
            raise CheckpointError(f"the index is longer than {MOST_HEADER_BYTES:,} bytes")
        content += stream.read()
    try:
        index = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise not_as_expected(content, f"the index is not JSON ({error})") from None
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if not (shards and isinstance(shards, dict) and set(map(type, shards.values())) == {str}):
        raise CheckpointError("the index has no weight_map from tensors' names to files' names")
    return shards


def _open_shard(stack: contextlib.ExitStack, folder: Path, name: str) -> Reader:
    # Only the name is checked, since the Hub's cache links each file to a folder beside it.
    way = PureWindowsPath(name)  # This reads both kinds of separator.
    if way.anchor or ".." in way.parts or "\0" in name:
        raise CheckpointError(f"the index names {name!r}, which is not inside its own folder")
    try:
        return stack.enter_context(opened(folder.joinpath(*way.parts)))
    except (CheckpointError, UnicodeError) as error:
        # Not a FileNotFoundError, on which a script would start afresh.
        raise CheckpointError(f"its shard {name!r}: {error}") from error.__cause__
