"""Loads a file into the shape of an example, changing nothing until all of it fits."""

import warnings
from typing import Any

from polyarray._errors import (
    CheckpointError,
    ConversionError,
    Problem,
    format_problems,
    located,
)
from polyarray.backend import (
    Array,
    Backend,
    BackendLike,
    Cell,
    Extra,
    adopt,
    as_native,
    cast,
    dtype_of,
    get_backend,
    holds_exactly,
    move,
    numeric_owner,
    place_with,
    resolve_device,
)
from polyarray.checkpoints._held import held_in
from polyarray.checkpoints._matching import Matcher, Place, Rename, places_of
from polyarray.checkpoints._read import Entry
from polyarray.checkpoints._source import Source
from polyarray.checkpoints._tensors import unpacked
from polyarray.nest import flatten_with_paths
from polyarray.state import Inventory, identity


class Loader:
    def __init__(self, source: Source, like: Any, backend: BackendLike, device: Any) -> None:
        self._source, self._inventory, self._device = source, Inventory(like), device
        self._held = held_in(self._inventory)
        self._places = places_of(self._inventory, self._held)
        self._chosen = None if backend is None else get_backend(backend)
        for model in self._inventory.models:
            if self._chosen not in (None, model.backend):
                text = (
                    f"a {model.backend.name} model can't be loaded into {get_backend(backend).name}"
                )
                raise located(CheckpointError(text), model.path)
        found = [x.backend for x in self._places if x.backend is not None]
        self._main = self._chosen or min(found or [get_backend()], key=lambda x: x.is_host)
        """Where an array goes if `like` has only a number or a schema in its place."""
        resolve_device(device, self._main)
        self._notes: list[Problem] = []
        # An optimizer in `like` is also in the result, and must train the result's variables.
        trained = {identity(x) for p in self._places if _is_extra(p) for x in p.old.trains}
        self._hold([place for place in self._places if id(place.old) in trained])

    def match(self, rename: Rename, partial: bool) -> None:
        source = self._source
        matcher = Matcher(self._inventory, self._places, source.tensors)
        matcher.match(source.contents.by_path, rename, source.is_plain, partial)
        self._notes += [
            Problem(x, "in the file, but like has no use for it") for x in matcher.unused
        ]
        self._notes += [
            Problem(x.paths[0], "missing from the file, so like keeps its own")
            for x in self._places
            if isinstance(x.old, Extra) and x.entry is None and not partial
        ]

    def load(self, file: Any) -> Any:
        extras = [self._extra(x, x.entry) for x in self._places if _is_extra(x) and x.entry]
        in_place = [(x, x.entry) for x in self._places if x.native is not None and x.entry]
        for place, entry in in_place:
            self._check_in_place(place, entry)
        leaves, holders = list(self._inventory.leaves), self._inventory.holders()
        written = {id(x.old) for x in self._places if x.native is not None and x.leaf is not None}
        for place in self._places:
            if place.leaf is not None and id(place.old) not in written:
                leaves[place.leaf] = self._leaf(place, holders.get(place.leaf))
        result = self._inventory.rebuild(leaves)
        warn(file, self._source.changes, self._notes)
        self._notes = []
        for place, entry in in_place:  # One at a time, so that a large model is never held twice.
            self._write(place, entry)
        for place, value, trains in extras:
            try:
                place.old.restore(value, trains)
            except (ValueError, KeyError) as error:
                self._notes.append(Problem(place.paths[0], f"like keeps its own, since {error}"))
        for finish in [finish for held in self._held for finish in held.state.after]:
            finish()
        warn(file, [], self._notes)
        return result

    def _leaf(self, place: Place, holder: Any) -> Any:
        old, entry, path = place.old, place.entry, place.paths[0]
        if entry is not None and "tensor" not in entry:
            return self._source.value(entry, path, {path: old})
        backend = self._chosen or place.backend or self._main
        # NumPy has one device, so its leaves stay there when another framework's are moved.
        stays = backend.is_host and not self._main.is_host
        device = None if stays else resolve_device(self._device, backend)
        plain, packed = unpacked(old)
        if entry is not None:
            if place.backend is backend and (packed is None or "packed" not in entry):
                new = self._source.array(entry, path, backend, device, packed)
            else:
                new = self._source.array(entry, path, backend, device, entry.get("packed"))
            self._note_dtype(place, entry, plain, backend)
        elif numeric_owner(old) is not None and packed is None:
            new = move(old, backend, device, True)  # `like` and the result share nothing.
        else:
            return old
        if numeric_owner(new) is not backend:
            return new
        if device is None and place.backend is backend and _has_values(old, backend):
            new = place_with(new, backend, old)
        like = old if device is None else None
        return as_native(new, backend, holder.name, holder.trainable, like) if holder else new

    def _note_dtype(self, place: Place, entry: Entry, old: Any, backend: Backend) -> None:
        found = self._source.tensors.dtype(entry)
        own = place.backend and numeric_owner(old) and place.backend.numpy_dtype(old.dtype)
        if found is None or not own or backend.narrow(found) == backend.narrow(own):
            return
        text = f"the file has {found}, but like has {own}; the result has the file's dtype"
        self._source.changes.append(Problem(place.paths[0], text))

    def _check_in_place(self, place: Place, entry: Entry) -> None:
        backend, path = place.backend, place.paths[0]
        assert backend is not None
        found = self._source.tensors.dtype(entry) if "tensor" in entry else None
        own = dtype_of(place.old, backend)
        if found is None:
            raise located(CheckpointError("the file has no array of numbers here"), path)
        if not _has_values(place.old, backend):
            text = "it is on the meta device, where it can hold no values; give the model memory"
            raise located(CheckpointError(f"{text} first, as to_empty does"), path)
        if found != own:
            if not holds_exactly(own, found):
                self._cast(place, entry, backend)  # Only for its errors.
            text = f"the file has {found}, which is cast to the {own} that like has"
            self._source.changes.append(Problem(path, text))

    def _cast(self, place: Place, entry: Entry, backend: Backend) -> Array:
        host, dtype = self._source.tensors.host(entry), dtype_of(place.old, backend)
        try:
            return adopt(host, backend) if host.dtype == dtype else cast(host, dtype, backend)
        except ConversionError as error:
            raise located(error, place.paths[0]) from None

    def _write(self, place: Place, entry: Entry) -> None:
        assert place.backend is not None
        array = place_with(self._cast(place, entry, place.backend), place.backend, place.old)
        place.old = None  # On JAX, this would keep the array that is replaced.
        if isinstance(place.native, Cell):
            place.native.write(array)
        else:
            place.backend.assign([place.native], [array])

    def _extra(self, place: Place, entry: Entry) -> tuple[Place, Any, list[Any]]:
        """Read an extra, and have the variables that it trains written in place."""
        assert place.backend is not None
        own = dict(flatten_with_paths(place.old.value))
        try:
            value = self._source.rebuild(entry.get("tree", entry), place.backend, None, own)
        except CheckpointError as error:
            raise located(error, place.paths[0]) from error.__cause__
        by_tensor = {x.entry.get("tensor"): x for x in self._places if x.entry}
        trained = [name and by_tensor.get(name) for name in entry.get("trains", ())]
        self._hold([x for x in trained if x])
        return place, value, [x.native if x else None for x in trained]

    def _hold(self, places: list[Place]) -> None:
        for place in places:
            if (
                place.native is None
                and _is_variable(place)
                and self._chosen in (None, place.backend)
            ):
                place.native = place.old


def _is_extra(place: Place) -> bool:
    return isinstance(place.old, Extra)


def _is_variable(place: Place) -> bool:
    return place.backend is not None and isinstance(place.old, place.backend.variable_types)


def _has_values(array: Array, backend: Backend) -> bool:
    """Tell a real array from one that only gives a shape, on whose device values would be lost."""
    return not str(backend.device_name(backend.device(array))).startswith("meta")


def warn(file: Any, changes: list[Problem], notes: list[Problem]) -> None:
    for subject, problems in [("its dtypes", changes), ("its optimizers and other state", notes)]:
        if problems:
            warnings.warn(f"loading {file}: {format_problems(subject, problems)}", stacklevel=1)
