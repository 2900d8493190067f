"""Tells whether the objects that a trace depended on are still as they were."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from polyarray._tree import Static, container_kind, has_dict, is_plain_object
from polyarray.module import Module
from polyarray.state import as_model, cell_of

_BY_VALUE = (int, float, complex, str, bytes, tuple)


class Watch:
    """Some places, and some containers, whose contents are compared before each call."""

    def __init__(self) -> None:
        self._places: list[Callable[[], Any]] = []
        self._views: list[Iterable[Any]] = []
        self._entered: set[int] = set()
        self._expected: list[Any] = []

    def __bool__(self) -> bool:
        return bool(self._places or self._views)

    def add_place(self, read: Callable[[], Any]) -> None:
        self._places.append(read)

    def add_attributes(self, module: Module, names: set[str]) -> None:
        """Watch the attributes that were read, down to the Modules and Variables in them."""
        attributes = vars(module)
        if "__dict__" in names:
            self.add_place(attributes.__len__)
        for name in list(attributes) if "__dict__" in names else names:
            if not name.endswith("_"):
                self.add_place(functools.partial(attributes.get, name))
                self._add_contents(attributes.get(name), False)

    def add_model(self, model: Any) -> None:
        """Watch the attributes of a native model, its layers, and objects such as its config."""
        if id(model) not in self._entered and has_dict(type(model)):
            self._entered.add(id(model))
            self._add_contents(vars(model), True)

    def _add_contents(self, value: Any, is_in_model: bool) -> None:
        queue = [value]
        for part in queue:
            if id(part) in self._entered:
                continue
            if isinstance(part, (dict, list, set, tuple, collections.deque)):
                self._entered.add(id(part))
                view = part.values() if isinstance(part, dict) else part
                self._views += [] if isinstance(part, tuple) else [view]
                queue += view
            elif (cell := cell_of(part)) is not None:
                self.add_place(cell.read)
            elif not has_dict(type(part)) or isinstance(part, Module):
                continue
            elif is_in_model and is_model(part):
                self.add_model(part)
            elif container_kind(type(part)) or (is_in_model and is_plain_object(part)):
                self._add_contents(vars(part), False)

    def start(self) -> None:
        self._expected = self._now()

    def _now(self) -> list[Any]:
        return [*map(operator.call, self._places), *itertools.chain.from_iterable(self._views)]

    def holds(self) -> bool:
        now, expected = self._now(), self._expected
        return len(now) == len(expected) and (
            all(map(operator.is_, now, expected)) or all(map(_is_same, now, expected))
        )


def _is_same(new: Any, old: Any) -> bool:
    return new is old or (type(new) in _BY_VALUE and Static(new) == Static(old))


def is_model(value: Any) -> bool:
    try:
        return has_dict(type(value)) and as_model(value) is not None
    except Exception:  # A model whose variables can't be listed is a model all the same.
        return True
