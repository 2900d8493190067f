"""Takes any one Python object apart into a flat list, and makes another from such a list."""

import collections
import contextlib
import functools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from polyarray._tree._kinds import unwrap
from polyarray._tree._slots import ABSENT, attributes_of

END = object()
"""Stands between an object's items and its attributes."""
ATOMS = {type(None), bool, int, float, str, bytes}
DICTS = (dict, collections.OrderedDict)
CONTAINERS = (dict, list, tuple, set)
_FUNCTION = operator.attrgetter("__code__", "__closure__", "__defaults__", "__kwdefaults__")


class Sealed(Exception):
    """The model holds something that a copy would share, or lose."""


class Record(NamedTuple):
    """One object. An array has no `read`."""

    cls: Any
    read: Callable[[Any], list[Any]] | None
    contents: list[Any]
    """What `read` gave, with `None` for each object that is copied."""
    links: list[tuple[int, int]]
    """The position in `contents` and the index of each such object."""
    end: int
    """Where its items end in `contents`."""
    extra: Any
    """The backend's `Part` for it, or a function's globals and name."""


def _pairs(mapping: Any) -> list[Any]:
    return [*mapping, *mapping.values()]


def as_dict(pairs: list[Any]) -> dict[Any, Any]:
    return dict(zip(pairs, pairs[len(pairs) // 2 :]))


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return _pairs(value)
    return sorted(value, key=id) if isinstance(value, set) else list(value)


def read_part(attributes: Callable[[Any], Any], value: Any) -> list[Any]:
    if (own := attributes(value)) is None:
        raise Sealed
    return [END, *own, *own.values()]


def read_object(value: Any) -> list[Any]:
    own = {name: x for name, x, _, _ in attributes_of(value) if x is not ABSENT}
    if isinstance(value, collections.defaultdict):
        own["default_factory"] = value.default_factory
    return [*(_items(value) if isinstance(value, CONTAINERS) else ()), END, *_pairs(own)]


def _read_cell(cell: Any) -> list[Any]:
    with contextlib.suppress(ValueError):
        return [cell.cell_contents]
    return []


READERS: dict[type, Callable[[Any], list[Any]]] = {
    **dict.fromkeys(DICTS, _pairs),
    **dict.fromkeys([list, tuple], list),
    set: _items,
    types.CellType: _read_cell,
    types.MethodType: lambda x: [x.__func__, x.__self__],
    types.FunctionType: lambda x: [*_FUNCTION(x), END, *_pairs(vars(x))],
    functools.partial: lambda x: [x.func, x.args, x.keywords, END, *_pairs(vars(x))],
    weakref.ref: lambda x: [x()],
    types.SimpleNamespace: read_object,
    collections.defaultdict: read_object,
}


def read_proxy(proxy: Any) -> list[Any]:
    inner = unwrap(proxy)
    return [next(x for x in CONTAINERS if isinstance(inner, x)), *_items(inner)]


_WHOLE = (tuple, types.FunctionType, types.MethodType, functools.partial, weakref.ref)


def shell_maker(record: Record) -> Callable[[], Any] | None:
    """Give what makes such an object empty, unless it takes its items when it is made."""
    cls: Any = record.cls
    if cls in (*DICTS, list, set, types.CellType, types.SimpleNamespace):
        return cls  # type: ignore[no-any-return]
    if issubclass(cls, _WHOLE) or record.read is read_proxy:
        return None
    base = next(x for x in cls.__mro__ if x in READERS) if issubclass(cls, CONTAINERS) else object
    return functools.partial(base.__new__, cls)


@functools.lru_cache(1024)
def _fields(cls: type) -> set[str]:
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    return {name for name, x in members.items() if type(x) is types.MemberDescriptorType}


def made_from(record: Record, items: list[Any]) -> Any:
    cls = record.cls
    if record.read is read_proxy:
        return cls(as_dict(items[1:]) if items[0] is dict else items[0](items[1:]))
    if cls is types.FunctionType:
        scope, name = record.extra
        function = cls(items[0], scope, name, items[2], items[1])
        function.__kwdefaults__ = items[3]
        return function
    if cls is functools.partial:
        return cls(items[0])
    return tuple.__new__(cls, items) if issubclass(cls, tuple) else cls(*items)


def fill(value: Any, contents: list[Any], end: int) -> None:
    cls: Any = type(value)
    if cls in DICTS:
        value.update(zip(contents, contents[len(contents) // 2 :]))
        return
    items, attributes = contents[:end], as_dict(contents[end + 1 :])
    if cls is types.CellType:
        value.cell_contents = items[0]
    elif cls is functools.partial:
        value.__setstate__((*items, None))
    elif items and issubclass(cls, (dict, list, set)):  # Past any methods of a subclass.
        base: Any = next(x for x in cls.__mro__ if x in READERS)
        base.__init__(value, *[None] * (base is collections.defaultdict))
        if issubclass(cls, dict):
            for key, item in as_dict(items).items():
                base.__setitem__(value, key, item)
        else:
            base.__init__(value, items)
    for name in _fields(cls).intersection(attributes):
        object.__setattr__(value, name, attributes.pop(name))
    if attributes:
        vars(value).clear()  # A proxy around it may have set some, in another order.
        vars(value).update(attributes)
