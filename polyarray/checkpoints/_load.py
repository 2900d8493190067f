"""Rebuilds a nest from a file, by the file's own description or by an example."""

from typing import Any

from polyarray._errors import (
    CheckpointError,
    ConversionError,
    Path,
    Problem,
    format_path,
    format_problems,
    located,
)
from polyarray._tree import python_engine, ties
from polyarray.backend import (
    Array,
    Backend,
    BackendLike,
    adopt,
    as_native,
    cast,
    dtype_of,
    get_backend,
    owner,
    place_with,
    resolve_device,
)
from polyarray.checkpoints import _file
from polyarray.checkpoints._classes import ClassFinder, NeedsLike
from polyarray.checkpoints._format import tensor_name
from polyarray.checkpoints._read import Description, Entry, distrusting
from polyarray.schema import inspect, shape_fits
from polyarray.state import Inventory


def load(path: Any, *, like: Any = None, backend: BackendLike = None, device: Any = None) -> Any:
    """Read a checkpoint. It runs no code from the file, and imports nothing that the file names.

    Args:
        path: The file. A plain safetensors file loads as a dict.
        like: A nest or Module that supplies the structure and the static values. It is left as it
            is, except that a framework's own model in it is updated in place.
        backend: Where the arrays go. By default, where those of `like` are, else the default.
        device: Their device. By default, that of each array in `like`.

    >>> pa.save("state.safetensors", {"w": np.ones(2), "step": 7})
    >>> pa.load("state.safetensors")
    {'w': array([1., 1.]), 'step': 7}
    """
    return load_as(None, path, like, backend, device)


def load_as(cls: type | None, path: Any, like: Any, backend: BackendLike, device: Any) -> Any:
    """Load, and insist on an instance of `cls` unless that is `None`."""
    file = _file.as_path(path)
    try:
        if cls is not None and like is not None and not isinstance(like, cls):
            raise CheckpointError(f"like= must be a {cls.__qualname__}")
        with _file.opened(file) as reader:
            loader = _Loader(reader, ClassFinder(cls))
            if like is not None:
                return loader.load_like(like, backend, device)
            result = loader.load(get_backend(backend), device)
        if cls is not None and not isinstance(result, cls):
            raise CheckpointError(
                f"it holds a {type(result).__qualname__}, not a {cls.__qualname__}; use pa.load"
            )
        return result
    except (CheckpointError, ConversionError) as error:
        kind = type(error) if isinstance(error, FileNotFoundError) else CheckpointError
        raise kind(f"can't load {file}: {error}") from error.__cause__


class _Loader:
    def __init__(self, reader: _file.Reader, classes: ClassFinder) -> None:
        self._reader = reader
        self._is_plain = reader.tree is None
        root = reader.tree or {
            "kind": "dict",
            "keys": reader.names,
            "order": list(range(len(reader.names))),
            "children": [{"tensor": name} for name in reader.names],
        }
        self._description = Description(root, classes)
        with distrusting():
            self._contents = self._description.contents(reader.names)

    def _array(self, entry: Entry, path: Path, backend: Backend, device: Any) -> Array:
        host = self._reader.read(entry["tensor"])
        if entry.get("scalar") and backend.is_host:
            return host[()]
        try:
            return adopt(host, backend, device)
        except ConversionError as error:
            raise located(error, path) from None

    def load(self, backend: Backend, device: Any) -> Any:
        device = resolve_device(device, backend)
        with distrusting():
            node = self._description.node()
            leaves = [
                None if "tensor" in entry else self._description.value(entry["value"], path)
                for path, entry in self._contents.leaves
            ]
        for index, (path, entry) in enumerate(self._contents.leaves):
            if "tensor" in entry:
                leaves[index] = self._array(entry, path, backend, device)
                if settings := entry.get("variable"):
                    leaves[index] = as_native(
                        leaves[index], backend, settings["name"], settings["trainable"]
                    )
        with distrusting():
            return python_engine().unflatten(node, leaves)

    def load_like(self, like: Any, backend: BackendLike, device: Any) -> Any:
        inventory = Inventory(like)
        target = (inventory.backend() if backend is None else None) or get_backend(backend)
        place = resolve_device(device, target)
        for model in inventory.models:
            if model.backend is not target:
                text = f"a {model.backend.name} model can't be loaded into {target.name}"
                raise located(CheckpointError(text), model.path)
        leaves, own_paths, holders = inventory.leaves, inventory.paths(), inventory.holders()
        natives = {path: variable.value for path, variable in inventory.in_models().items()}
        saved = self._matched({**dict(zip(own_paths, leaves)), **natives}, ties(inventory.node))
        in_models = set(map(id, natives.values()))
        for index, (path, old) in enumerate(zip(own_paths, leaves)):
            if path not in saved or id(old) in in_models:
                continue
            if "tensor" not in saved[path]:
                leaves[index] = self._value_or(old, saved[path], path)
                continue
            new = self._array(saved[path], path, target, place)
            if place is None and owner(type(old)) is target and _has_values(old, target):
                new = place_with(new, target, old)
            holder = holders.get(index)
            leaves[index] = as_native(new, target, holder.name, holder.trainable) if holder else new
        result = inventory.rebuild(leaves)
        self._write_models(natives, saved, target)
        return result

    def _value_or(self, old: Any, entry: Entry, path: Path) -> Any:
        try:
            with distrusting():
                return self._description.value(entry["value"], path)
        except NeedsLike:
            return old

    def _matched(self, wanted: dict[Path, Any], tied: dict[Path, Path]) -> dict[Path, Entry]:
        """Give the file's entry for each path of `like`, or list every difference."""
        saved = dict(self._contents.by_path)
        if self._is_plain:
            by_name = {tensor_name(path): path for path in [*tied, *wanted]}
            saved = {by_name.get(path[0], path): entry for path, entry in saved.items()}
        problems = [
            Problem(path, "in the file, but not in like")
            for path in saved
            if path not in wanted and path not in tied
        ]
        for path, leaf in wanted.items():
            found = inspect(leaf)
            is_array = found is not None and not found.is_number
            if path not in saved:
                if is_array or not self._is_plain:
                    problems.append(Problem(path, "missing from the file"))
            elif "tensor" in saved[path]:
                shape = self._reader.shape(saved[path]["tensor"])
                if found is None or not shape_fits(shape, found.shape or (), {}):
                    has = type(leaf).__name__ if found is None else f"shape {found.shape}"
                    problems.append(
                        Problem(path, f"the file has shape {shape}, but like has {has}")
                    )
            elif (
                found
                and is_array
                and (found.shape or not isinstance(saved[path]["value"], int | float))
            ):
                problems.append(Problem(path, "the file has no array here, but like has one"))
        for path, first in tied.items():
            if path not in saved and not self._is_plain:
                problems.append(Problem(path, "missing from the file"))
            elif path in saved and first in saved and saved[path] is not saved[first]:
                text = f"tied to {format_path(first)} in like, but not in the file"
                problems.append(Problem(path, text))
        if problems:
            raise CheckpointError(format_problems("matching it to like", problems))
        return saved

    def _write_models(
        self, natives: dict[Path, Array], saved: dict[Path, Entry], backend: Backend
    ) -> None:
        """Update native models in place, once nothing else can fail."""
        values = []
        for path, native in natives.items():
            try:
                host = self._reader.read(saved[path]["tensor"])
                array = cast(host, dtype_of(native, backend), backend)
            except ConversionError as error:
                raise located(error, path) from None
            values.append(place_with(array, backend, native))
        if natives:
            backend.assign(list(natives.values()), values)


def _has_values(array: Array, backend: Backend) -> bool:
    """Tell a real array from one that only gives a shape, on whose device values would be lost."""
    return not str(backend.device_name(backend.device(array))).startswith("meta")
