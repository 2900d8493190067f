"""A place that holds a value, and the places that one value has."""

import collections
import functools
import operator
import random
import sys
import types
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from polyarray._errors import Path
from polyarray._tree._kinds import ARRAY, VARIABLE, kind_of

Role = Literal[
    "trainable", "frozen", "statistic", "array", "number", "static", "stream", "holder", "bulk"
]
Read = Callable[[], Any]
Write = Callable[[Any], object]
Part = tuple[Any, Any, Read | None, Write | None]
"""A step, the value there, a way to read it again if it can change, and a way to replace it."""

ABSENT = object()
VARIABLES = ("trainable", "frozen", "statistic")
SEQUENCES = (list, collections.deque)
VIEWS = tuple(map(type, [{0: 0}.keys(), {0: 0}.values(), {0: 0}.items()]))


class Slot:
    """One place. If its value was first seen in another slot, that one is its `first`."""

    __slots__ = (
        "first",
        "in_library",
        "index",
        "is_named",
        "parent",
        "read",
        "role",
        "step",
        "value",
        "write",
    )

    def __init__(self, parent: "Slot | None", part: Part, index: int) -> None:
        self.parent, self.index = parent, index
        self.step, self.value, self.read, self.write = part
        self.role: Role = role_of(self.value)
        self.first: Slot | None = None
        self.is_named = False
        """Whether it counts only because some code mentions its name."""
        self.in_library: bool = parent is not None and parent.in_library
        """Whether it is part of a library's object, such as a framework's own model."""

    @property
    def path(self) -> Path:
        steps, slot = [], self
        while slot.parent is not None:
            steps += [] if slot.step is None else [slot.step]
            slot = slot.parent
        return (*slot.step, *reversed(steps))

    def now(self) -> Any:
        """Give what is there at present."""
        if self.read is not None:
            return self.read()
        if self.parent is not None and isinstance(self.parent.value, tuple):
            return tuple.__getitem__(self.parent.now(), self.step)
        return self.value

    def restore(self, old: "Slot | None") -> None:
        """Put back what an earlier walk found here, or take the place away if that had none."""
        holder = None if self.parent is None else self.parent.value
        if old is not None and old.value is not ABSENT and self.write is not None:
            self.write(old.value)
        elif isinstance(holder, (dict, *SEQUENCES)):
            del holder[self.step]
        else:
            (dict_of(holder) or {}).pop(self.step, None)

    def can_be_written(self) -> bool:
        if self.write is None and self.parent is not None and isinstance(self.parent.value, tuple):
            return self.parent.can_be_written()
        return self.write is not None

    def put(self, value: Any) -> tuple["Slot", Any, Any]:
        """Replace the value, and any tuples around it. Give the slot written, its old and new."""
        if self.write is not None:
            old = self.now()
            self.write(value)
            return self, old, value
        assert self.parent is not None
        old = self.parent.now()
        items = list(tuple.__iter__(old))
        items[self.step] = value
        new = tuple.__new__(type(old), items)
        if type(old).__dictoffset__:
            vars(new).update(vars(old))
        return self.parent.put(new)


def role_of(value: Any) -> Role:
    cls = type(value)
    if value is None or issubclass(cls, (str, bytes)):
        return "static"
    if issubclass(cls, (int, float, complex, np.bool_, np.int64)):
        return "number"
    kind = kind_of(cls)
    if kind == VARIABLE:
        trains = value._settings[1]
        return "trainable" if trains else "frozen" if trains is None else "statistic"
    if kind == ARRAY or issubclass(cls, np.number):
        return "array"
    if issubclass(cls, random.Random):
        return "stream"
    drawing = sys.modules.get("numpy.random")
    if drawing and issubclass(cls, (drawing.Generator, drawing.RandomState, drawing.BitGenerator)):
        return "stream"
    return "static"


def entry(mapping: Any, key: Any) -> Part:
    """Give a place in a dict, past any methods of a subclass."""
    if not isinstance(mapping, dict):
        return key, mapping.get(key, ABSENT), functools.partial(mapping.get, key, ABSENT), None
    read = functools.partial(dict.get, mapping, key, ABSENT)
    return key, read(), read, functools.partial(dict.__setitem__, mapping, key)


def member(holder: Any, name: str) -> Part:
    read = functools.partial(getattr, holder, name, ABSENT)
    return name, read(), read, functools.partial(setattr, holder, name)


def cell(name: str, box: types.CellType) -> Part:
    return name, _contents(box), functools.partial(_contents, box), member(box, "cell_contents")[3]


def _contents(box: types.CellType) -> Any:
    try:
        return box.cell_contents
    except ValueError:
        return ABSENT


def items_of(value: Any) -> list[Part] | None:
    """Open one of Python's own containers or wrappers, or give `None` for anything else."""
    cls = type(value)
    if issubclass(cls, (dict, types.MappingProxyType)):
        keys = list(value)
        objects = [(None, x, None, None) for x in keys if not isinstance(x, (str, int))]
        return [entry(value, key) for key in keys] + objects
    if issubclass(cls, SEQUENCES):
        base: Any = list if issubclass(cls, list) else collections.deque
        get, put = base.__getitem__, base.__setitem__
        return [
            (i, x, functools.partial(get, value, i), functools.partial(put, value, i))
            for i, x in enumerate(list(base.__iter__(value)))
        ]
    if issubclass(cls, (tuple, set, frozenset, *VIEWS)):
        items = tuple.__iter__(value) if issubclass(cls, tuple) else list(value)
        return [(i, x, None, None) for i, x in enumerate(items)]
    if issubclass(cls, functools.partial):

        def rebind(args: tuple[Any, ...]) -> None:
            value.__setstate__((value.func, args, value.keywords, vars(value)))

        given = "args", value.args, functools.partial(operator.attrgetter("args"), value), rebind
        return [(None, value.func, None, None), given, (None, value.keywords, None, None)]
    if issubclass(cls, (weakref.ref, ContextVar)):
        read = value if issubclass(cls, weakref.ref) else functools.partial(value.get, ABSENT)
        return [(None, read(), read, None)]
    names = _WRAPPERS.get(cls)
    return None if names is None else [(None, getattr(value, name), None, None) for name in names]


_WRAPPERS = {
    types.MethodType: ["__self__", "__func__"],
    types.BuiltinMethodType: ["__self__"],
    staticmethod: ["__func__"],
    classmethod: ["__func__"],
    property: ["fget"],
    functools.cached_property: ["func"],
    functools.partialmethod: ["func", "args", "keywords"],
}


def attributes_of(value: Any) -> list[Part]:
    """List an object's own attributes, those in `__slots__` included."""
    found = []
    for base in type(value).__mro__:
        for name, field in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(field, types.MemberDescriptorType):
                read = functools.partial(_field, field, value)
                found.append((name, read(), read, functools.partial(field.__set__, value)))
    own = dict_of(value)
    return [*found, *[entry(own, name) for name in list(own or ())]]


def dict_of(value: Any) -> Any:
    cls: Any = type(value)
    try:
        own = cls.__getattribute__(value, "__dict__")
    except Exception:  # A proxy may raise anything.
        return None
    return own if isinstance(own, dict) else None


def _field(field: Any, value: Any) -> Any:
    try:
        return field.__get__(value)
    except AttributeError:
        return ABSENT


def parts_of(value: Any) -> list[tuple[Any, Any]]:
    """Open one level: give the steps and values of a container's items, then of any attributes."""
    parts = [*(items_of(value) or ()), *attributes_of(value)]
    return [(step, part) for step, part, _, _ in parts if part is not ABSENT]
