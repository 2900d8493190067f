"""The one walk: finds every place that a value or a call depends on."""

import collections
import enum
import functools
import importlib.util
import itertools
import operator
import os
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal

import numpy as np

from polyarray._errors import NestError, Path, format_path
from polyarray._tree import _code, _slots
from polyarray._tree._code import ANY, is_library, package_of
from polyarray._tree._kinds import DICT, MODULE, OBJECT, kind_of, packages_of
from polyarray._tree._slots import ABSENT, Part, Slot, entry, member
from polyarray.backend import active_backends

MOST_SLOTS = 1_000_000
BULK = 4096
"""A walk for a call leaves a container with more items than this unopened."""
_STEPS = 64

Reach = Literal["data", "held", "call", "own call", "own code"]

_CONTAINERS = (dict, list, set, collections.deque)
_CODE = (types.FunctionType, types.MethodType, types.ModuleType, type, functools.partial)
_TALLIES = (*_CONTAINERS, int, float, itertools.count)
_DATA_PACKAGES = {"builtins", "argparse", "collections", "functools", "types", "_thread", "typing"}
_REFLECTIVE_PACKAGES = {"copy", "dataclasses", "inspect", "pickle"}
_BASES = ("polyarray", "polyarray.module._module", "polyarray.module._object")
_SHARING = {"ctypes", "multiprocessing"}
_MAKERS = {"__init__", "__new__", "__post_init__"}
_UNCALLED = _MAKERS | {
    *["__init_subclass__", "__class_getitem__", "__del__", "__eq__", "__ne__", "__repr__"],
    *["__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__deepcopy__"],
}
"""The special methods that count only if they are mentioned. Python may call any other."""
_DISPATCHERS = ("__call__", "__getattr__", "__getitem__")


class Table:
    """The slots that some values lead to, nearest first.

    With `reach="data"` that is all that containers, objects, methods, partials and closures hold.
    `"held"` stops at code, at a library's objects and at bulk data.

    With `"call"` it is what calling them may read. Classes and globals count too, but an attribute
    counts only once some code on the way mentions its name, or works names out as it runs. An
    installed library's globals are constants, and all of one of its callable objects counts, since
    its code isn't read. `"own call"` leaves a framework's objects unopened. So does `"own code"`,
    which opens bulk data.

    Args:
        roots: The values. With `paths`, each has a path that begins those of its slots.
        whole: The classes whose instances count with all their attributes.
        ends: The `id` of each object to leave unopened.
    """

    def __init__(
        self,
        *roots: Any,
        reach: Reach = "data",
        paths: Iterable[Path] = (),
        whole: Collection[type] = (),
        ends: Collection[int] = (),
    ) -> None:
        self.slots: list[Slot] = []
        self.names = _code.no_names()
        """All that the user's code on the way mentions."""
        self.wrapped: list[Any] = []
        """The functions inside a library's wrapper objects."""
        self._reach, self._whole, self._ends = reach, whole, ends
        self._skips_bulk = reach in ("call", "own call", "held")
        self._frameworks = {"polyarray", "numpy", "keras", *[x for x, _ in active_backends()]}
        self._seen: dict[int, Slot] = {}
        self._waiting: dict[str, list[tuple[Slot, Part]]] = collections.defaultdict(list)
        self._mentioned: set[str] = set()
        self._texts: set[str] = set()
        self._keyed: dict[int, tuple[list[Slot], dict[str, Part]]] = {}
        """For a dict, the slots that hold it, and the entries that no code has asked for yet."""
        self._reads: list[_slots.Read] = []
        self._views: list[Iterable[Any]] = []
        for root, path in zip(roots, itertools.chain(paths, itertools.repeat(()))):
            self._add(None, (path, root, None, None))
        done = 0
        while done < len(self.slots):
            for slot in itertools.islice(self.slots, done, None):
                self._open(slot)
            done = len(self.slots)
            self._release()
        self._waiting.clear()
        if reach == "call":
            self._add_settings()
        self.holds = same_objects(self._reads, self._views)
        """Reads the slots again, and tells whether each has the very object that it had."""

    @property
    def can_grow(self) -> bool:
        """Whether some place could come to lead to more. A name for a module or code won't."""
        code = (types.ModuleType, types.FunctionType, type)
        return bool(self._views) or any(
            x.read and not isinstance(x.value, code) for x in self.slots
        )

    @functools.cached_property
    def streams(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.role == "stream"]

    @functools.cached_property
    def samples(self) -> list[Any]:
        """One array or Variable for each type of array."""
        arrays = {type(x.value): x.value for x in self.slots if x.role == "array"}
        return [*(arrays | {type(x._value): x for x in self.variables}).values()]

    @property
    def variables(self) -> list[Any]:
        return [x.value for x in self.slots if x.role in _slots.VARIABLES and x.first is None]

    @functools.cached_property
    def iterates(self) -> bool:
        """Whether the code takes items from an iterator, whose state can't be read."""
        return any(
            "next" in self.names.variables or (slot.step, "__iter__") in self.names.chains
            for slot in self.slots
            if slot.role == "static" and not slot.in_library
            if hasattr(type(slot.value), "__next__") and not hasattr(type(slot.value), "write")
        )

    def may_read(self, name: str) -> bool:
        """Tell whether the user's code on the way may read an attribute of this name."""
        names = self.names
        return name in names.attributes or name in names.tallies or ANY in names.attributes

    @functools.cached_property
    def may_read_transients(self) -> bool:
        """Whether the code may read a name that would be transient in a Module."""
        names = self.names
        # Such as `np.bool_`.
        theirs = {name for subject, name in names.chains if subject in _code.NAMESPACES}
        theirs -= {name for subject, name in names.chains if subject not in _code.NAMESPACES}
        mentioned = (names.attributes | names.tallies) - (theirs - names.texts)
        return ANY in mentioned or any(x[-1] == "_" and x[-2:] != "__" for x in mentioned)

    def has(self, key: int) -> bool:
        """Tell whether the object with this `id` is in a slot."""
        return key in self._seen

    def _add(self, parent: Slot | None, part: Part, is_in_view: bool = False) -> None:
        if len(self.slots) == MOST_SLOTS:
            raise NestError(
                f"at {format_path(parent.path[:8] if parent else ())}: the state has more than "
                f"{MOST_SLOTS:,} places, which is the limit; hold the data in arrays"
            )
        self.slots.append(Slot(parent, part, len(self.slots)))
        if part[2] is not None and not is_in_view:
            self._reads.append(part[2])

    def _add_named(self, parent: Slot, parts: Iterable[Part]) -> None:
        for part in parts:
            self._waiting[part[0]].append((parent, part))

    def _release(self) -> None:
        """Add the attributes whose names have been mentioned by now."""
        names = self.names
        if "type" in names.variables or "__class__" in names.attributes | names.tallies:
            self._mentioned |= _MAKERS  # As in `type(self)(...)`.
        for key, (slots, parts) in list(self._keyed.items()):
            is_whole = not all(map(self._is_read_by_key, slots))
            for step in [x for x in parts if is_whole or x in names.texts]:
                self._add(slots[0], parts.pop(step))
            if is_whole:
                del self._keyed[key]
        for name, waiting in list(self._waiting.items()):
            is_read = name in names.attributes or name in self._mentioned
            if is_read or name in names.tallies or ANY in names.attributes:
                self._waiting[name] = []
                for parent, part in waiting:
                    if is_read or self._may_be_read(parent, part):
                        self._add(parent, part)
                        self.slots[-1].is_named = name != "__eq__"
                    else:
                        self._waiting[name].append((parent, part))

    def _add_settings(self) -> None:
        """Add the environment variables that the code reads, or all of them if it doesn't say."""
        keys = self.names.settings
        if ANY in keys or any(
            (x.value is os.environ or x.value is os.getenv)
            and not (x.is_named and x.step in _code.ENVIRONMENT)
            for x in self.slots
        ):
            keys = {ANY}
        if keys:
            self._add(None, (("os", "environ"), None, None, None))
            root = self.slots[-1]
            for key in sorted(keys):
                read = functools.partial(_setting, key)
                self._add(root, (key, read(), read, None))

    def _is_read_by_key(self, slot: Slot) -> bool:
        """Tell whether all the code that gets at a dict there only reads it as `name["key"]`."""
        names = self.names
        if not slot.is_named or ANY in names.attributes:
            return False
        return not any(slot.step in x for x in (names.wholes, names.texts, self._mentioned))

    def _may_be_read(self, parent: Slot, part: Part) -> bool:
        name, value = part[:2]
        if name in self.names.tallies:
            return callable(value) or not isinstance(value, _TALLIES)  # A layer may be a dict.
        is_code = isinstance(value, (type, types.ModuleType, types.FunctionType, property))
        is_scope = isinstance(parent.value, (type, types.ModuleType, types.FunctionType))
        if is_scope and str(name).startswith(("__", "_abc_")):
            return False
        if not (is_scope and is_code):
            return True
        # A computed name for code has a piece in some string, as `f"_{self.kind}_loss"` has.
        return any(len(x) > 2 and x in name for x in itertools.chain(self._texts, self.names.texts))

    def _open(self, slot: Slot) -> None:
        value, cls = slot.value, type(slot.value)
        if slot.role in ("array", "number") or value is None or value is ABSENT:
            return
        if cls is str:
            self._texts.add(value)
        if issubclass(cls, (str, bytes)) or id(value) in self._ends:
            return
        if self._skips_bulk and issubclass(cls, _CONTAINERS) and _is_bulk(value):
            slot.role = "bulk"
            return
        # Each place that holds a tuple is rewritten by itself, so each has its own slots.
        key = -id(value) if issubclass(cls, type) and _is_class_of(slot) else id(value)
        first = slot if issubclass(cls, tuple) else self._seen.setdefault(key, slot)
        if first is not slot:
            slot.first = first
            if key in self._keyed:
                self._keyed[key][0].append(slot)
        elif slot.role != "static":
            if slot.role != "stream":
                self._reads.append(functools.partial(getattr, value, "_settings"))
        elif self._reach == "held" and issubclass(cls, _CODE):
            pass
        elif cls is types.FunctionType:
            self._open_function(slot)
        elif issubclass(cls, (type, types.ModuleType)):
            if self._reach != "data":
                self._open_scope(slot)
        elif not self._open_items(slot) or cls.__module__ not in _DATA_PACKAGES:
            self._open_object(slot)

    def _open_items(self, slot: Slot) -> bool:
        value = slot.value
        is_long = isinstance(value, tuple) and len(value) > BULK and "call" in self._reach
        if is_long and set(map(type, value)) <= {int, float, str}:
            return True  # Nothing in it can change.
        parts = _slots.items_of(value)
        if parts is None:
            return False
        slot.role = "holder"
        if type(value) is dict and self._reach == "call" and self._is_read_by_key(slot):
            self._views.append(value)
            self._keyed[id(value)] = [slot], {x[0]: x for x in parts if type(x[0]) is str}
            for part in [x for x in parts if type(x[0]) is not str]:
                self._add(slot, part)
            return True
        if isinstance(value, classmethod):
            self._mentioned |= _MAKERS  # It may call `cls(...)`.
        has_view = isinstance(value, (*_CONTAINERS, types.MappingProxyType, *_slots.VIEWS))
        if isinstance(value, (dict, types.MappingProxyType)):
            self._views += [
                value,
                dict.values(value) if isinstance(value, dict) else value.values(),
            ]
        elif has_view:
            self._views += [value, (ABSENT,)]  # The mark tells where it ends.
        for part in parts:
            self._add(slot, part, has_view)
        return True

    def _open_function(self, slot: Slot) -> None:
        fn, own = slot.value, vars(slot.value)
        parts: list[Part]
        cells = list(map(_slots.cell, fn.__code__.co_freevars, fn.__closure__ or ()))
        defaults = [member(fn, x) for x in ("__defaults__", "__kwdefaults__") if getattr(fn, x)]
        if is_library(fn.__globals__.get("__name__")):
            self._note_library(fn.__module__)
            if "__wrapped__" in own:
                is_apart = self._reach == "call" and own.get("runs_apart")
                parts = [] if is_apart else [(None, own["__wrapped__"], None, None)]
                parts += [entry(own, "registry")] * ("registry" in own)  # Of `singledispatch`.
            else:
                slot.in_library, parts = True, cells
                names = _code.names_in(fn.__code__)
                self._mentioned |= names.attributes | names.tallies
        elif self._reach == "data":
            parts = cells + defaults
        else:
            slot.in_library, names = False, _code.names_in(fn.__code__)
            if names.unseeded and not _MAKERS.isdisjoint(slot.path):  # It may well never run.
                names = names._replace(unseeded=set())
            _code.include(self.names, names)
            parts = self._variables_of(fn, names, cells) + defaults
            self._reads.append(member(fn, "__code__")[2])  # type: ignore[arg-type]
            self._add_named(slot, [entry(own, name) for name in own])
        for part in parts:
            self._add(slot, part)
            self.slots[-1].is_named = part[0] in self.names.variables and not slot.in_library

    def _variables_of(self, fn: Any, names: _code.Names, cells: list[Part]) -> list[Part]:
        scope, wanted = fn.__globals__, names.variables | names.tallies
        if not names.variables.isdisjoint(("globals", "eval")):
            wanted |= {x for x in scope if not (x.startswith("_") or callable(scope[x]))}
        unshadowed = wanted - set(fn.__code__.co_freevars) - set(fn.__code__.co_cellvars)
        is_builtin = fn.__builtins__.__contains__
        parts = [part for part in cells if part[0] in wanted]
        parts += [entry(scope, x) for x in sorted(unshadowed) if x in scope or not is_builtin(x)]
        parts = [
            part
            for part in parts
            if part[0] in names.variables
            or part[0] not in names.tallies
            or not (part[1] is ABSENT or isinstance(part[1], _TALLIES))
        ]
        for name, dots in sorted(names.imports):
            full = importlib.util.resolve_name("." * dots + name, scope.get("__package__") or "_")
            for module in {full, package_of(full)} & sys.modules.keys():
                parts.append((module, sys.modules[module], None, None))
        return parts

    def _note_library(self, module: Any) -> None:
        if package_of(module) in _REFLECTIVE_PACKAGES:
            self.names.attributes.add(ANY)

    def _open_scope(self, slot: Slot) -> None:
        """Open a Python module or a class. The methods of a library's class only lend names."""
        scope = slot.value
        if isinstance(scope, types.ModuleType):
            self._note_library(vars(scope).get("__name__"))
            if not is_library(vars(scope).get("__name__")):
                self._views.append(vars(scope))
                self._add_named(slot, [entry(vars(scope), name) for name in list(vars(scope))])
            return
        theirs = [base for base in scope.__mro__ if is_library(base.__module__)]
        is_class_of = _is_class_of(slot)
        for base in scope.__mro__:
            own = vars(base)
            if base in theirs:
                if package_of(base.__module__) not in sys.stdlib_module_names and is_class_of:
                    for name in [name for name in own if _is_method(own[name])]:
                        self._add_method(slot, (name, own[name], None, None), False)
                continue
            slot.in_library = False
            self._views.append(own)
            for name in list(own):
                part = (*entry(own, name)[:3], functools.partial(setattr, base, name))
                if _is_method(part[1]):
                    is_hook = name not in _UNCALLED and any(name in vars(x) for x in theirs)
                    self._add_method(slot, part, is_hook or (name in _MAKERS and not is_class_of))
                elif not isinstance(part[1], types.MemberDescriptorType):
                    self._add_named(slot, [part])

    def _add_method(self, slot: Slot, part: Part, is_called: bool) -> None:
        if is_called or (part[0].startswith("__") and part[0] not in _UNCALLED):
            self._add(slot, part)
        else:
            self._add_named(slot, [part])

    def _open_standard(self, slot: Slot) -> None:
        """Of the standard library's objects, open those through which workers share a value."""
        value = slot.value
        if isinstance(value, (operator.attrgetter, operator.methodcaller)):
            self.names.attributes.add(ANY)
        elif hasattr(type(value), "is_set"):
            self._add(slot, ("is_set", value.is_set(), value.is_set, None))
        elif package_of(type(value).__module__) in _SHARING and hasattr(type(value), "value"):
            self._add(slot, (*member(value, "value")[:3], None))

    def _open_object(self, slot: Slot) -> None:
        value = slot.value
        cls: Any = type(value)
        own, is_module = _slots.dict_of(value), kind_of(cls) in (MODULE, OBJECT)
        theirs = [base for base in cls.__mro__ if is_library(base.__module__)]
        is_theirs = cls in theirs and not is_module
        if is_theirs and own and "__wrapped__" in own:
            self.wrapped.append(own["__wrapped__"])
            return self._add(slot, (None, own["__wrapped__"], None, None))
        if isinstance(value, enum.Enum):
            return None if is_theirs else self._add(slot, ("__class__", cls, None, None))
        if is_theirs and package_of(cls.__module__) in sys.stdlib_module_names - _DATA_PACKAGES:
            return self._open_standard(slot) if self._reach == "call" else None
        is_framework = not is_module and not self._frameworks.isdisjoint(packages_of(cls))
        if is_framework and self._reach in ("own call", "own code", "held"):
            return None
        coded = [base for base in theirs if base.__module__ not in ("builtins", "typing")]
        dispatches = any(name in vars(base) for base in coded for name in _DISPATCHERS)
        if slot.in_library and is_framework and not (dispatches or _has_state(value)):
            return None
        is_coded = dispatches and any(package_of(x.__module__) not in _DATA_PACKAGES for x in coded)
        slot.in_library = (slot.in_library or is_coded) and not is_module
        # A library's nests, such as optimizers, are read by functions that the walk doesn't meet.
        is_nest = any(kind_of(x) >= DICT and x.__module__ not in _BASES for x in coded)
        is_whole = dispatches or is_nest or slot.in_library or self._reach in ("data", "held")
        parts = _slots.attributes_of(value)
        if own is None and not parts:
            return None
        slot.role = "holder"
        if self._reach not in ("data", "held"):
            self._reads.append(functools.partial(type, value))
            if not (is_theirs and is_whole):
                self._add(slot, ("__class__", cls, None, None))
        if own is not None:
            self._reads.append(functools.partial(cls.__getattribute__, value, "__dict__"))
            self._views.append(own)
        # One that is hashed by its value may be a key, in a dict or a cache.
        if is_whole or cls in self._whole or cls.__hash__ not in (None, object.__hash__):
            self._views += [] if own is None else [own.values()]
            for part in parts:
                self._add(slot, part, own is not None and part[0] in own)
        else:
            self._add_named(slot, parts)
            if cls is types.SimpleNamespace:
                self._waiting["__eq__"] += [(slot, part) for part in parts]
        return None


def same_objects(
    reads: Iterable[_slots.Read], views: Iterable[Iterable[Any]] = ()
) -> Callable[[], bool]:
    """Give a test of whether some functions and containers still give the objects they give now."""
    ways = tuple(reads), tuple(views)
    return functools.partial(comparers[-1], *ways, _now(*ways))


def _now(reads: Iterable[_slots.Read], views: Iterable[Iterable[Any]]) -> tuple[Any, ...]:
    try:
        return *map(operator.call, reads), *itertools.chain.from_iterable(views)
    except RuntimeError:  # Another thread has resized a dict.
        return (object(),)


def _holds(reads: Any, views: Any, expected: tuple[Any, ...]) -> bool:
    now = _now(reads, views)
    return len(now) == len(expected) and all(map(operator.is_, now, expected))


comparers = [_holds]
"""The last is used. The accelerator adds its own."""


def _setting(key: str) -> str | None:
    """Give one object for equal values, of which `os.environ` makes a new one at each read."""
    value = repr(os.environ) if key == ANY else os.environ.get(key)
    return value if value is None else sys.intern(value)


def _is_bulk(container: Any) -> bool:
    """Tell a very long container, or a buffer of NumPy steps, from a part of a model."""
    if not _STEPS < len(container) <= BULK:
        return len(container) > BULK
    item = next(iter(container.values() if isinstance(container, dict) else container), None)
    return any(type(x) is np.ndarray for x in [item, *[x for _, x in _slots.parts_of(item)]])


def _is_class_of(slot: Slot) -> bool:
    """Tell whether a class was reached through an instance, and so isn't there to be called."""
    return (slot.step[-1:] if slot.parent is None else (slot.step,)) == ("__class__",)


def _is_method(value: Any) -> bool:
    return isinstance(value, (types.FunctionType, property, functools.cached_property))


def _has_state(value: Any) -> bool:
    """Tell whether a framework's object is a piece of a model, such as a variable or a seed."""
    return any(x.models.role_of(type(value)) is not None for _, x in active_backends())
