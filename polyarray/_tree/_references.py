"""Finds the objects that a callable can reach when it runs."""

import builtins
import collections
import dis
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from polyarray._tree._kinds import ARRAY, MODULE, VARIABLE, kind_of, packages_of
from polyarray._tree._subclasses import has_dict
from polyarray.backend import active_backends, remember

_STEPS_FOR_A_CAPTURE = 500
_ALWAYS_USED = ("__call__", "__getitem__", "__iter__", "__wrapped__")

stateless: dict[int, Any] = {}
"""The `id` of each callable that refers to nothing that could ever come to hold a Variable."""


class Reference(NamedTuple):
    """How one object holds another."""

    source: Any
    target: Any
    read: Callable[[], Any] | None = None
    """Gives what is in that place now, if the place can be assigned."""


def references(start: Any, most: int, scopes: bool = False) -> Iterator[Reference]:
    """Walk from `start`, nearest first, for at most so many steps.

    An attribute or a method is followed only once some code on the way mentions its name. A
    library's objects, such as a compiled function or a native model, lead only to what they wrap.
    With `scopes`, the data in classes and in Python modules is followed too.
    """
    libraries = _libraries()
    names = set(_ALWAYS_USED)
    waiting: dict[str, list[Reference]] = collections.defaultdict(list)
    queue, seen = [Reference(None, start)], set()
    for reference in itertools.islice(queue, most):
        yield reference
        value = reference.target
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, types.FunctionType):
            package = str(value.__globals__.get("__name__")).partition(".")[0]
            if package in libraries:
                queue += _wrapped(value) or _closure(value)
                continue
            mentioned, loaded = _names_in(value.__code__)
            queue += [*_closure(value), *_globals(value, loaded, scopes), *_wrapped(value)]
            queue += [x for name in mentioned - names for x in waiting.pop(name, ())]
            names |= mentioned
        elif scopes and issubclass(type(value), (type, types.ModuleType)):
            for name, member in _data(value, libraries):
                (queue if name in names else waiting[name]).append(member)
        elif (parts := _parts(value, most)) is not None:
            queue += parts
        elif kind_of(type(value)) < MODULE and packages_of(type(value)) & libraries:
            queue += _wrapped(value)
        else:
            for name, member in _members(value, libraries):
                (queue if name in names else waiting[name]).append(member)


def _libraries() -> set[str]:
    return {"polyarray", "keras", *[name for name, _ in active_backends()]}


def is_plain_object(value: Any) -> bool:
    """Tell an instance of a user's class from a function, a class and a library's object."""
    is_code = issubclass(type(value), (type, types.FunctionType, types.ModuleType))
    return not is_code and not packages_of(type(value)) & _libraries()


def _wrapped(value: Any) -> list[Reference]:
    inner = vars(value).get("__wrapped__") if has_dict(type(value)) else None
    return [] if inner is None else [Reference(value, inner)]


def _closure(fn: types.FunctionType) -> list[Reference]:
    defaults = (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values())
    reads = [functools.partial(_contents, cell) for cell in fn.__closure__ or ()]
    return [Reference(fn, x) for x in defaults] + [Reference(fn, read(), read) for read in reads]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The cell is not filled yet.
        return None


def _globals(fn: types.FunctionType, names: frozenset[str], scopes: bool) -> list[Reference]:
    scope = fn.__globals__
    own = [name for name in names if name in scope or name not in vars(builtins)]
    return [
        _entry(fn, scope, name) for name in own if scopes or not inspect.ismodule(scope.get(name))
    ]


def _entry(source: Any, mapping: Any, key: Any) -> Reference:
    return Reference(source, dict.get(mapping, key), functools.partial(dict.get, mapping, key))


@functools.lru_cache(4096)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Give all the names that some code mentions, and those that it reads as globals."""
    inner = [_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    loaded = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    texts = [x for x in code.co_consts if isinstance(x, str)]  # As `getattr` takes them.
    return (
        frozenset(code.co_names).union(texts, *[names for names, _ in inner]),
        frozenset(loaded).union(*[names for _, names in inner]),
    )


def _parts(value: Any, most: int) -> list[Reference] | None:
    """Give what one of Python's own containers or wrappers holds, or `None` for anything else."""
    cls = type(value)
    if issubclass(cls, dict):
        return [_entry(value, value, key) for key in list(itertools.islice(dict.keys(value), most))]
    if issubclass(cls, (list, collections.deque)):
        items = enumerate(list(itertools.islice(value, most)))
        return [Reference(value, x, functools.partial(_item, value, i)) for i, x in items]
    if issubclass(cls, (tuple, set, frozenset)):
        parts = list(itertools.islice(value, most))
    elif issubclass(cls, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif cls is types.MethodType:
        parts = [value.__self__, value.__func__]
    elif cls in (staticmethod, classmethod, property):
        parts = [value.fget if cls is property else value.__func__]
    elif issubclass(cls, (type, types.ModuleType)) or kind_of(cls) in (ARRAY, VARIABLE):
        parts = []
    else:
        return None
    return [Reference(value, part) for part in parts]


def _item(sequence: Any, index: int) -> Any:
    return sequence[index] if index < len(sequence) else None


def _members(value: Any, libraries: set[str]) -> Iterator[tuple[str, Reference]]:
    """Give an object's attributes, and the members of its classes, by name."""
    for name in list(vars(value)) if has_dict(type(value)) else ():
        yield name, _entry(value, vars(value), name)
    for base in type(value).__mro__:
        if str(base.__module__).partition(".")[0] not in (*libraries, "builtins"):
            for name, member in list(vars(base).items()):
                if isinstance(member, types.MemberDescriptorType):
                    read = functools.partial(getattr, value, name, None)
                    yield name, Reference(value, read(), read)
                else:
                    yield name, Reference(value, member)


def _data(scope: Any, libraries: set[str]) -> Iterator[tuple[str, Reference]]:
    """Give what a class or a Python module holds, but for its code."""
    home = scope.__module__ if isinstance(scope, type) else vars(scope).get("__name__")
    if str(home).partition(".")[0] not in (*libraries, "numpy", *sys.stdlib_module_names):
        for name, member in list(vars(scope).items()):
            if not (name.startswith("__") or inspect.isroutine(member)):
                yield name, Reference(scope, member, functools.partial(vars(scope).get, name))


def state_behind(fn: Any) -> Iterator[Any]:
    """Give the Modules and Variables that a callable refers to."""
    if id(fn) in stateless:
        return
    is_settled = True
    for _, target, read in references(fn, _STEPS_FOR_A_CAPTURE):
        if kind_of(type(target)) >= MODULE:
            yield target
        can_change = read is not None or isinstance(target, (dict, list, set, collections.deque))
        is_settled &= not can_change and kind_of(type(target)) < MODULE
    if is_settled and type(fn).__weakrefoffset__:
        remember(stateless, fn, None)
    elif is_settled and isinstance(fn, np.ufunc):
        stateless[id(fn)] = fn  # It can't be referred to weakly.
