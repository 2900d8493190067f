"""Pairs what a file holds with the places of `like`, or lists every difference."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from polyarray._errors import CheckpointError, Path, Problem, format_path, format_problems
from polyarray._tree import model_ties, ties
from polyarray.backend import Backend, Extra, active_backends, hosting_of, owner
from polyarray.checkpoints._format import tensor_name
from polyarray.checkpoints._held import Held, value_of
from polyarray.checkpoints._read import Entry
from polyarray.checkpoints._tensors import Tensors, unpacked
from polyarray.schema import inspect, shape_fits
from polyarray.state import Inventory, identity

Rename = Callable[[str], str | None] | Mapping[str, str | None] | None


@dataclasses.dataclass
class Place:
    """A leaf of `like`, a variable of a model in it, or both; or a model's extra."""

    paths: list[Path]
    old: Any
    backend: Backend | None
    leaf: int | None = None
    native: Any = None
    """The framework's variable, or its cell, if it is written in place."""
    is_optional: bool = False
    entry: Entry | None = None
    """What the file has for it."""


def places_of(inventory: Inventory, held: list[Held]) -> list[Place]:
    paths, models = inventory.paths(), {id(x.value) for x in held}
    found = [
        Place([path], leaf, owner(type(leaf)), index, is_optional=id(leaf) in models)
        for index, (path, leaf) in enumerate(zip(paths, inventory.leaves))
    ]
    by_path = dict(zip(paths, found))
    for path, first in ties(inventory.node).items():
        by_path[first].paths.append(path)
    natives = {id(x.old): x for x in found if x.backend and x.backend.variable_types}
    for path, _, backend, state in held:
        for name, native in {**state.unsaved, **state.variables}.items():
            if (key := identity(native)) not in natives:
                natives[key] = Place([], value_of(native), backend, is_optional=True)
                found.append(natives[key])
            place = natives[key]
            place.paths.append((*path, name))
            place.native = native
            place.is_optional &= name not in state.variables or name in state.optional
        for name, extra in state.extras.items():
            found.append(Place([(*path, name)], extra, backend, is_optional=True))
    return found


def renamed(names: list[str], rename: Rename) -> list[str | None]:
    if rename is None:
        return list(names)
    if not (callable(rename) or isinstance(rename, Mapping)):
        raise CheckpointError(f"rename is a function or a dict, found {type(rename).__name__}")
    found = [rename(name) if callable(rename) else rename.get(name, name) for name in names]
    for name, new in zip(names, found):
        if not isinstance(new, str | None):
            raise CheckpointError(
                f"rename must give a string or None, but gave {new!r} for {name!r}"
            )
    return found


def clash(first: str, second: str, new: str) -> Problem:
    return Problem((new,), f"both {first!r} and {second!r} are renamed to this")


class Matcher:
    """Gives each place its entry."""

    def __init__(self, inventory: Inventory, places: list[Place], tensors: Tensors) -> None:
        self._places, self._tensors = places, tensors
        self._wanted = {path for place in places for path in place.paths}
        self._by_name = {tensor_name(path): path for x in places for path in x.paths}
        self._repeats = tuple([f"{tensor_name(x)}." for x in model_ties(inventory.node)])
        self._problems: list[Problem] = []
        self.unused: list[Path] = []
        """The extras in the file that `like` has no place for."""

    def match(
        self, saved: dict[Path, Entry], rename: Rename, is_plain: bool, partial: bool
    ) -> None:
        placed = self._placed(saved, rename)
        untied = []
        for place in self._places:
            paths = [path for path in place.paths if path in placed]
            if paths:
                place.entry = placed[paths[0]]
                if text := self._misfit(place.old, place.entry):
                    self._problems.append(Problem(paths[0], text))
                text = f"tied to {format_path(paths[0])} in like, but not in the file"
                untied += [Problem(x, text) for x in paths if self._differ(place.entry, placed[x])]
            elif not (partial or place.is_optional or (is_plain and not _is_array(place.old))):
                self._problems.append(Problem(place.paths[0], "missing from the file"))
        if problems := self._problems + untied:
            raise CheckpointError(format_problems("matching it to like", problems))

    def _placed(self, saved: dict[Path, Entry], rename: Rename) -> dict[Path, Entry]:
        """Put each of the file's entries under the path that it has in `like`."""
        placed: dict[Path, Entry] = {}
        sources: dict[Path, str] = {}
        names = [_name(path, entry) for path, entry in saved.items()]
        for (path, entry), name, new in zip(saved.items(), names, renamed(names, rename)):
            if new is None:
                continue
            target = path if new == name and path in self._wanted else self._find(new)
            if target is None:
                self._note_unplaced(path if new == name else (new,), entry, new)
            elif placed.setdefault(target, entry).get("tensor", id(placed[target])) != entry.get(
                "tensor", id(entry)
            ):
                self._problems.append(clash(sources[target], name, new))
            else:
                sources[target] = name
        return placed

    def _find(self, name: str) -> Path | None:
        for _, backend in () if name in self._by_name else active_backends():
            name = hosting_of(backend).models.plain_name(name)
        return self._by_name.get(name)

    def _note_unplaced(self, path: Path, entry: Entry, name: str) -> None:
        if "tree" in entry:
            self.unused.append(path)
        elif "model" not in entry and not name.startswith(self._repeats):
            self._problems.append(Problem(path, "in the file, but not in like"))

    def _misfit(self, old: Any, entry: Entry) -> str | None:
        if isinstance(old, Extra):
            return None
        found = inspect(unpacked(old)[0])
        if "tensor" in entry:
            shape = self._tensors.shape(entry)
            if found is None or not shape_fits(shape, found.shape or (), {}):
                has = type(old).__name__ if found is None else f"shape {found.shape}"
                return f"the file has shape {shape}, but like has {has}"
        elif "tree" in entry or (
            found
            and _is_array(old)
            and (found.shape or not isinstance(entry["value"], int | float))
        ):
            return "the file has no array here, but like has one"
        return None

    def _differ(self, first: Entry, second: Entry) -> bool:
        """Other tools write a tied variable under each of its names."""
        if first is second or "tensor" not in first or "tensor" not in second:
            return first is not second
        return bool(first["tensor"] != second["tensor"]) and self._sum(first) != self._sum(second)

    def _sum(self, entry: Entry) -> Any:
        host = self._tensors.host(entry)
        data: Any = repr(host.tolist()).encode() if "text" in entry else host.reshape(-1).view("u1")
        import hashlib  # Slow to import, and few programs need it.

        return host.dtype, host.shape, hashlib.sha256(data).digest()


def _name(path: Path, entry: Entry) -> str:
    """A tensor's name is its path's, with a number after it if that was taken."""
    name, own = tensor_name(path), str(entry.get("tensor"))
    return own if own.startswith(f"{name}#") else name


def _is_array(leaf: Any) -> bool:
    found = inspect(leaf)
    return found is not None and not found.is_number
