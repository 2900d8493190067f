"""An open checkpoint, from which a nest is rebuilt by the file's own description."""

from collections.abc import Mapping
from typing import Any

from polyarray._errors import CheckpointError, ConversionError, Path, Problem, located
from polyarray._tree import python_engine
from polyarray.backend import Array, Backend, as_native, is_inexact
from polyarray.checkpoints._classes import ClassFinder, NeedsLike
from polyarray.checkpoints._read import Description, Entry, distrusting
from polyarray.checkpoints._shards import Readers
from polyarray.checkpoints._tensors import Tensors


class Source:
    def __init__(
        self, readers: Readers, tree: Entry | None, keys: Mapping[str, str], classes: ClassFinder
    ) -> None:
        """A file with no description is a dict, whose keys are the values of `keys`."""
        self.is_plain = tree is None
        root = tree or {
            "kind": "dict",
            "keys": list(keys.values()),
            "order": list(range(len(keys))),
            "children": [{"tensor": name} for name in keys],
        }
        self.description = Description(root, classes)
        with distrusting():
            self.contents = self.description.contents(None if self.is_plain else list(readers))
        self.tensors = Tensors(readers, lambda data: self.description.value(data, ()))
        self.changes: list[Problem] = []
        """The arrays whose dtype is not the same in the file and in the result, or in `like`."""

    def array(
        self, entry: Entry, path: Path, backend: Backend, device: Any, packed: Any = None
    ) -> Array:
        try:
            array = self.tensors.array(entry, backend, device, packed)
        except (CheckpointError, ConversionError) as error:
            raise located(error, path) from None
        dtype = self.tensors.dtype(entry)
        if dtype is not None and is_inexact(dtype) and backend.narrow(dtype) != dtype:
            text = f"the file has {dtype}, which {backend.name} rounds to {backend.narrow(dtype)}"
            self.changes.append(Problem(path, f"{text}; {backend.narrowing_fix}"))
        return array

    def value(self, entry: Entry, path: Path, fallbacks: Mapping[Path, Any]) -> Any:
        """Decode a leaf that is no array. What the file couldn't hold comes from `fallbacks`."""
        try:
            with distrusting():
                return self.description.value(entry["value"], path)
        except NeedsLike:
            if path not in fallbacks:
                raise
            return fallbacks[path]

    def rebuild(
        self, root: Entry | None, backend: Backend, device: Any, fallbacks: Mapping[Path, Any]
    ) -> Any:
        """Make the nest that an entry describes, or the whole file."""
        description = self.description if root is None else self.description.inner(root)
        with distrusting():
            entries = (self.contents if root is None else description.contents()).leaves
            node = description.node()
        leaves = [None if "tensor" in x else self.value(x, path, fallbacks) for path, x in entries]
        for index, (path, entry) in enumerate(entries):
            if "tensor" in entry:
                leaves[index] = self.array(entry, path, backend, device, entry.get("packed"))
                if (settings := entry.get("variable")) and "text" not in entry:
                    leaves[index] = as_native(
                        leaves[index], backend, settings["name"], settings["trainable"]
                    )
        with distrusting():
            return python_engine().unflatten(node, leaves)
