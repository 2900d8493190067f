"""Copies the objects of a framework's own model around other arrays.

The model's own parts are its layers, the wrappers of its variables, and the containers in their
attributes. Anything else is copied only if it leads back to one, as a hook that is a method does.
The rest, such as a configuration, is shared, as the static values of a Module are.
"""

import collections
import functools
import graphlib
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from polyarray._tree._code import is_library, package_of
from polyarray._tree._kinds import MODULE, OBJECT, PROXY, VARIABLE, kind_of
from polyarray._tree._objects import (
    ATOMS,
    CONTAINERS,
    DICTS,
    END,
    READERS,
    Record,
    Sealed,
    as_dict,
    fill,
    made_from,
    read_object,
    read_part,
    read_proxy,
    shell_maker,
)
from polyarray._tree._static import Static
from polyarray.backend import Backend, Part, numeric_owner, owner


class _Link(NamedTuple):
    """Stands for an object that has a record of its own."""

    record: int


class _Walk:
    """Finds the objects to copy."""

    def __init__(self, model: Any, backend: Backend) -> None:
        self.part_of: Callable[[Any], Any] = functools.cache(backend.models.role_of)
        self._backend = backend
        self.opened: dict[int, tuple[Any, list[Any]]] = {}
        """The reader and the contents of each object, by its `id`."""
        self.arrays: set[int] = set()
        top: Any = backend.models.role_of(type(model))
        self.attributes: Callable[[Any], Any] = top.array_attributes
        own, others = [model], list[Any]()
        for value in own:
            for child in self._open(value):
                if self.is_array(child):
                    self.arrays.add(id(child))
                    own += [child] if self.attributes(child) else []
                else:
                    (own if self._is_own(child) else others).append(child)
        self.own = set(self.opened)
        ends = {id(x) for x in own if type(x) is not tuple}
        ends |= self.arrays if backend.variable_types else set()
        holders = collections.defaultdict(list)
        for value in others:
            for child in self._open(value):
                holders[id(child)].append(value)
                others += [] if type(value) is weakref.ref else [child]
        self.copied, reached, queue = set(self.own), set(self.own), list(ends)
        for key in queue:
            for holder in holders[key]:
                if id(holder) not in reached:
                    reached.add(id(holder))
                    _check_can_copy(holder)
                    self.copied.add(id(holder))
                    queue.append(id(holder))
                    if self._is_part(holder):  # Its backend may make new containers for a copy.
                        parts = self.opened[id(holder)][1]
                        self.copied |= {id(x) for x in parts if type(x) in (dict, list, set)}

    def is_array(self, value: Any) -> bool:
        return numeric_owner(value) is self._backend and not self._is_part(value)

    def _is_part(self, value: Any) -> bool:
        return isinstance(self.part_of(type(value)), Part)

    def _is_own(self, value: Any) -> bool:
        cls = type(value)
        return issubclass(cls, CONTAINERS) or self._is_part(value) or kind_of(cls) == PROXY

    def _open(self, value: Any) -> list[Any]:
        if id(value) in self.opened or (read := self._reader(value)) is None:
            return []
        self.opened[id(value)] = read, (contents := read(value))
        return [x for x in contents if type(x) not in ATOMS]

    def _reader(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, tuple) and set(map(type, value)) <= ATOMS:
            return None
        if cls in READERS:
            return READERS[cls]
        if id(value) in self.arrays:
            return functools.partial(read_part, self.attributes)
        if isinstance(part := self.part_of(cls), Part):
            return functools.partial(read_part, part.attributes)
        if kind_of(cls) == PROXY:
            return read_proxy
        is_standard = package_of(cls.__module__) in sys.stdlib_module_names
        is_closed = is_standard or issubclass(cls, (type, types.ModuleType)) or owner(cls)
        return None if is_closed and not issubclass(cls, CONTAINERS) else read_object


def _check_can_copy(value: Any) -> None:
    cls = type(value)
    if cls in READERS or issubclass(cls, CONTAINERS) or kind_of(cls) == PROXY:
        return
    # A compiler's wrapper keeps graphs of the old variables, and a Module has its own rules.
    if "__wrapped__" in getattr(value, "__dict__", ()) or kind_of(cls) in (
        MODULE,
        OBJECT,
        VARIABLE,
    ):
        raise Sealed
    try:
        object.__new__(cls)
    except TypeError:  # It is made in C.
        raise Sealed from None


def _read_array(attributes: Callable[[Any], Any], array: Any) -> list[Any]:
    return read_part(attributes, array) if attributes(array) else []


def _token(value: Any) -> object:
    is_flat = isinstance(value, tuple) and set(map(type, value)) <= ATOMS
    if type(value) is float or is_flat:
        return Static(value)
    return (type(value), value) if type(value) in ATOMS else id(value)


class Blueprint:
    """A model without its arrays. `objects` lists one's own, in the order of the records."""

    def __init__(self, model: Any, backend: Backend) -> None:
        walk, self._backend = _Walk(model, backend), backend
        objects, indices = [model], {id(model): 0}
        self._attributes = walk.attributes
        self.records: list[Record] = []
        self.places: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
        """For each object, the index of each that holds it, and its position there."""
        for index, value in enumerate(objects):
            read, contents = walk.opened.get(id(value), (None, []))
            contents, links = list(contents), []
            for position, child in enumerate(contents):
                is_array = id(child) in walk.arrays and (
                    id(value) in walk.own or bool(backend.variable_types)
                )
                if is_array or id(child) in walk.copied:
                    # Two variables may hold one immutable array without being tied.
                    if id(child) not in indices or (is_array and not backend.mutable):
                        indices[id(child)] = len(objects)
                        objects.append(child)
                    links.append((position, indices[id(child)]))
                    self.places[indices[id(child)]].append((index, position))
                    contents[position] = None
            extra = walk.part_of(type(value))
            if isinstance(value, types.FunctionType):
                extra = value.__globals__, value.__name__
            end = next((i for i, x in enumerate(contents) if x is END), len(contents))
            read = None if id(value) in walk.arrays else read
            self.records.append(Record(read and type(value), read, contents, links, end, extra))
        self.arrays = [index for index, record in enumerate(self.records) if not record.read]
        self.parts = [i for i, x in enumerate(self.records) if isinstance(x.extra, Part) and x.read]
        self._distinct = self.parts + self.arrays * backend.mutable
        self._blanks = {
            index: record.cls
            for index, record in enumerate(self.records)
            if record.cls in (*DICTS, list, set) and not record.contents
        }
        """The class of each empty container, as most of a torch model's are."""
        self._shells = {i: shell_maker(x) for i, x in enumerate(self.records) if x.read}
        self._filled = [i for i in self._shells if i not in self._blanks]
        self._prepare_checks()
        self.key = tuple([(x.cls, *x.links, *map(_token, x.contents)) for x in self.records])

    def objects(self, model: Any) -> list[Any] | None:
        """Give `None` for a model that this is no blueprint of, or is no longer."""
        found, same, compress = [model], operator.is_, itertools.compress
        for index, cls, read, are_new, are_shared, shared, repeats in self._checks:
            value = found[index]
            if type(value) is not cls and (cls or owner(type(value)) is not self._backend):
                return None
            contents = read(value)
            if len(contents) != len(are_new):
                return None
            found += compress(contents, are_new)
            if shared and not all(map(same, compress(contents, are_shared), shared)):
                return None
            if repeats and any(found[child] is not contents[at] for at, child in repeats):
                return None
        blanks = [found[index] for index in self._blanks]
        if list(map(type, blanks)) != list(self._blanks.values()) or any(blanks):
            return None
        is_apart = len({id(found[index]) for index in self._distinct}) == len(self._distinct)
        return found if is_apart else None

    def _prepare_checks(self) -> None:
        """Every transformed call makes them, so each is a few steps in C."""
        self._checks, count = list[tuple[Any, ...]](), 1
        for index, (cls, read, contents, links, _, _) in enumerate(self.records):
            if index in self._blanks:
                continue
            are_new, are_shared, repeats = [False] * len(contents), [True] * len(contents), []
            for position, child in links:
                are_shared[position], are_new[position] = False, child == count
                repeats += [] if child == count else [(position, child)]
                count += child == count
            shared = list(itertools.compress(contents, are_shared))
            read = read or functools.partial(_read_array, self._attributes)
            self._checks.append((index, cls, read, are_new, are_shared, shared, repeats))

    def shared(self) -> list[Any]:
        """List what the copies have in common and may change, such as a configuration."""
        found = {id(x): x for record in self.records for x in record.contents}
        return [x for x in found.values() if type(x) not in ATOMS and x is not END]

    def has_cycles(self) -> bool:
        """Tell whether only the garbage collector can free a copy."""
        strong = {i: x for i, x in enumerate(self.records) if x.cls is not weakref.ref}
        try:
            graphlib.TopologicalSorter(
                {i: dict(x.links).values() for i, x in strong.items()}
            ).prepare()
        except graphlib.CycleError:
            return True
        return False

    def step(self, holder: int, position: int) -> Any:
        """Give the key, the index or the name of a place."""
        cls, _, contents, _, end, _ = self.records[holder]
        if position > end:
            return contents[position - (len(contents) - end) // 2]
        is_value = issubclass(cls, dict) and position >= end // 2
        return contents[position - end // 2] if is_value else position

    def path(self, index: int) -> str:
        steps = []
        while index:
            index, position = self.places[index][0]
            steps.append(str(self.step(index, position)))
        return ".".join(reversed(steps))

    def first_change(self, new: "Blueprint", counts: Callable[[type, str], bool]) -> str | None:
        """Name a place where another blueprint differs, by more than the values of its arrays.

        `counts` says whether a layer's attribute does, unless that holds a number.
        """
        queue, seen = [(0, 0, "")], set()
        for index, other, way in queue:
            before, after = self._parts_of(index), new._parts_of(other)
            for step in before | after:
                a, b = before.get(step, END), after.get(step, END)
                is_named = index in self.parts and type(b) not in (int, float)
                if a is b or (is_named and not counts(self.records[index].cls, step)):
                    continue
                is_hook = a is END and index not in self.parts and type(b) is types.FunctionType
                if is_hook and is_library(b.__module__):  # It adds one again when it needs to.
                    continue
                if type(a) is type(b) is _Link:
                    if self.records[a.record].cls is not new.records[b.record].cls:
                        return f"{way}{step}"
                    if (a, b) not in seen:
                        seen.add((a, b))
                        queue.append((a.record, b.record, f"{way}{step}."))
                elif Static(a) != Static(b):
                    return f"{way}{step}"
        return None

    def _parts_of(self, index: int) -> dict[Any, Any]:
        cls, _, contents, links, end, _ = self.records[index]
        values = list(contents)
        for position, child in links:
            values[position] = _Link(child)
        items = as_dict(values) if cls in DICTS else dict(enumerate(values[:end]))
        return items | as_dict(values[end + 1 :])

    def put(self, objects: list[Any], index: int, value: Any) -> None:
        """Replace an array in each attribute, dict and list that holds it."""
        objects[index] = value
        self._give_attributes(dict(enumerate(objects)), index)
        for holder, position in self.places[index]:
            target = objects[holder]
            if type(target) is weakref.ref or isinstance(target, tuple):
                continue
            target = target if isinstance(target, (dict, list)) else vars(target)
            target[self.step(holder, position)] = value

    def build(self, given: dict[int, Any]) -> list[Any]:
        """Make the objects, given the arrays and any others that there are already, by index."""
        records = self.records
        made = {index: make() for index, make in self._shells.items() if make} | given
        for index in self._filled:
            if index in given:
                continue
            record = records[index]
            value = made[index] if index in made else self._whole(made, index)
            if record.contents and record.read is not read_proxy:
                fill(value, self._contents(made, record, len(record.contents)), record.end)
        for index in self.arrays:
            self._give_attributes(made, index)
        for index in self.parts:
            if index not in given and (finish := records[index].extra.finish):
                finish(made[index])
        return [made[index] for index in range(len(records))]

    def _give_attributes(self, made: dict[int, Any], index: int) -> None:
        if (record := self.records[index]).contents:
            own = vars(made[index])
            own.update(as_dict(self._contents(made, record, len(record.contents))[1:]) | own)

    def _contents(self, made: dict[int, Any], record: Record, end: int) -> list[Any]:
        contents = record.contents[:end]
        for position, child in record.links:
            if position < end:
                contents[position] = made[child] if child in made else self._whole(made, child)
        return contents

    def _whole(self, made: dict[int, Any], index: int) -> Any:
        """Make an object that takes its items when it is made."""
        record = self.records[index]
        made[index] = made_from(record, self._contents(made, record, record.end))
        return made[index]
