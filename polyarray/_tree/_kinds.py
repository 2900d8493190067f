"""Sorts types into kinds of leaf and kinds of container."""

import collections
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from polyarray._errors import NestError
from polyarray.backend import (
    Flatten,
    Part,
    Unflatten,
    active_backends,
    first_to_claim,
    load_backend,
    loaded,
    owner,
    remember,
    share_class,
    type_caches,
)

_T = TypeVar("_T")

# These numbers are repeated in c/accelerator.h. First, what is a leaf outside a Module:
ARRAY = 0
FLOAT = 1
ATOM = 2  # Hashable, and compared as it is.
OPAQUE = 3  # Compared through a snapshot.
# Containers, with what their `aux` holds:
DICT = 4  # For each key in its original order, its position among the sorted keys.
LIST = 5
TUPLE = 6
NAMEDTUPLE = 7  # Its attributes in a Static, if a subclass has any.
MAPPING = 8  # (as for DICT, a defaultdict's factory), and then its attributes, if any.
SEQUENCE = 9  # Its attributes.
DATACLASS = 10
REGISTERED = 11  # The registered function's own data.
FOREIGN = 12  # (as for DICT if it is a mapping, the framework's own data, the backend's name)
MODEL = 13  # A framework's own. Its plan, which rebuilds it around the Variables below it.
MODULE = 14
OBJECT = 15  # A Module whose floats are leaves.
VARIABLE = 16  # Its `_settings`. The one child is its `_value`, and adds nothing to a path.
# Nodes without children:
TIE = 17  # The index of the leaf where the same Variable was first seen.
STATIC = 18  # The value, in a Static unless it is an atom.
METHOD = 19  # The function, which is bound to the nearest Module.
PROXY = 20  # Never in a structure: it is replaced by what it wraps.

_BUILT_IN = {
    dict: DICT,
    list: LIST,
    tuple: TUPLE,
    float: FLOAT,
    collections.OrderedDict: MAPPING,
    collections.defaultdict: MAPPING,
    collections.deque: OPAQUE,
    types.MappingProxyType: MAPPING,
    types.MethodType: OPAQUE,
    **dict.fromkeys([complex, set, frozenset, functools.partial], OPAQUE),
    **dict.fromkeys([type(None), bool, int, str, bytes, type, types.FunctionType], ATOM),
}
_families: dict[type, int] = {}
registered: dict[type, tuple[Flatten, Unflatten]] = {}

kinds: dict[int, int] = {}
"""The settled kinds, by each class's `id`. Any other class may yet be registered somewhere."""
homes: dict[int, str] = {}
"""The framework of each container that polyarray has since registered with another."""
layer_classes: dict[int, str] = {}
"""By `id`, the role of each container that is a mutable part of a model, once a nest has met it."""
type_caches.append(kinds)


def register(cls: type[_T], flatten: Callable[[_T], Any], unflatten: Unflatten) -> None:
    """Make a class a node, for polyarray and for every framework.

    Args:
        cls: The class. Its subclasses are not affected.
        flatten: Takes an instance and gives `(children, aux)`.
        unflatten: Takes `aux, children` and gives an instance.

    >>> class Pair:
    ...     def __init__(self, a, b):
    ...         self.a, self.b = a, b
    >>> nest.register(Pair, lambda p: ((p.a, p.b), None), lambda aux, children: Pair(*children))
    >>> nest.leaves(Pair(1, [2, 3]))
    [1, 2, 3]
    """
    if not (isinstance(cls, type) and callable(flatten) and callable(unflatten)):
        raise NestError("register takes a class, a flatten function and an unflatten function")
    if cls in registered or cls in _BUILT_IN or kind_of(cls) in (ARRAY, MODULE, OBJECT, VARIABLE):
        raise NestError(f"{cls.__qualname__} already has a meaning in a nest")
    register_own(cls, flatten, unflatten)
    active_backends()


def register_own(cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
    """Register a class of polyarray's at import, when no backend may be loaded."""
    share_class(cls, flatten, unflatten)
    registered[cls] = flatten, unflatten
    kinds.pop(id(cls), None)


def register_family(base: type, role: Literal["module", "object", "variable"]) -> None:
    """Give a class and all its subclasses one of the kinds that the layers above define."""
    _families[base] = {"module": MODULE, "object": OBJECT, "variable": VARIABLE}[role]


def family(kind: int) -> type:
    return next(base for base, known in _families.items() if known == kind)


def kind_of(cls: type) -> int:
    kind = kinds.get(id(cls))
    if kind is None:
        kind = _settled_kind(cls)
        if kind is None:
            return _generic_kind(cls)
        remember(kinds, cls, kind)
    return kind


def _settled_kind(cls: type) -> int | None:
    if cls in _BUILT_IN:
        return _BUILT_IN[cls]
    if cls in registered:
        return REGISTERED
    for base in cls.__mro__:
        if base in _families:
            return _families[base]
    if issubclass(cls, np.generic):
        return FLOAT if issubclass(cls, np.floating) else OPAQUE
    if issubclass(cls, tuple) and _defines(cls, "_fields") and _defines(cls, "_make"):
        return NAMEDTUPLE
    if owner(cls) is not None:
        return ARRAY
    if (name := framework_of(cls)) is not None:
        is_frozen = getattr(vars(cls).get("__dataclass_params__"), "frozen", False)
        if isinstance(role := load_backend(name).models.role_of(cls), str) and not is_frozen:
            remember(layer_classes, cls, role)
        return PROXY if cls in nest_of(name).proxies else FOREIGN
    return None if framework_of_model(cls) is None else MODEL


def _defines(cls: type, name: str) -> bool:
    """Do `hasattr` without asking the metaclass, which may raise anything."""
    return any(name in vars(base) for base in cls.__mro__)


def packages_of(cls: type) -> set[str]:
    """Name the packages that define a class and its bases."""
    return {str(base.__module__).partition(".")[0] for base in cls.__mro__}


def _generic_kind(cls: type) -> int:
    if _defines(cls, "__dataclass_fields__"):
        return DATACLASS
    # Gymnasium's Dict space is a Mapping, but it describes data rather than holding any.
    if issubclass(cls, Mapping) and not (
        _defines(cls, "sample") and packages_of(cls) & {"gym", "gymnasium"}
    ):
        return MAPPING
    if issubclass(cls, (list, tuple)):
        return SEQUENCE
    return OPAQUE if cls.__hash__ is None else ATOM


def framework_of(cls: type) -> str | None:
    return homes.get(id(cls)) or first_to_claim(
        cls,
        lambda backend, cls: (
            backend.nest is not None
            and (cls in backend.nest.proxies or backend.nest.is_node_type(cls))
        ),
    )


def framework_of_model(cls: type) -> str | None:
    def claims(backend: Any, cls: type) -> bool:
        role = backend.models.role_of(cls)
        return isinstance(role, Part) and role.is_model

    return first_to_claim(cls, claims)


def is_model(value: Any) -> bool:
    """Tell whether a value is of a framework's class of models that a nest may open."""
    return callable(value) and kind_of(type(value)) == MODEL


class Opened(NamedTuple):
    plan: Any
    """Has the model's `cls`, its `layers`, `classes` and what is `shared`, and can `rebuild` it."""
    branches: dict[Any, Any]
    """Its Variables, by the steps of their names."""
    objects: list[Any]
    """All that a rebuilt one has a copy of."""


_openers: list[Callable[[Any], Opened | None]] = []


def register_models(shell: type, opener: Callable[[Any], Opened | None]) -> None:
    """Say how to open a model, and which class stands for one around leaves that it can't hold."""
    _families[shell] = MODEL
    _openers.append(opener)


def open_model(model: Any) -> Opened | None:
    """Give `None` for one that can't be rebuilt, and so stays whole."""
    return _openers[0](model)


def nest_of(name: str | None) -> Any:
    return getattr(loaded, _loaded(str(name))).nest


def _loaded(name: str) -> str:
    load_backend(name)  # A structure may have been unpickled in a fresh process.
    return name


def unwrap(proxy: Any) -> Any:
    return nest_of(framework_of(type(proxy))).proxies[type(proxy)](proxy)
