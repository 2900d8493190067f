"""Sorts types into kinds, and opens and rebuilds one container.

A structure is a tree of plain tuples, `(kind, cls, keys, aux, children)`, with `None` for a leaf.
Two such trees are `==` when they rebuild the same thing, key order included.
"""

import collections
import dataclasses
import functools
import itertools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from polyarray._errors import NestError
from polyarray.backend import Flatten, Unflatten, _registry
from polyarray.backend._tracing import runs_at_trace_time, traced_as
from polyarray.nest._static import Static

Node = Any
Key = Any
_T = TypeVar("_T")

MAX_DEPTH = 200

# These numbers are repeated in c/accelerator.h. First, what is a leaf outside a Module:
ARRAY = 0
FLOAT = 1
ATOM = 2  # Hashable, and compared as it is.
OPAQUE = 3  # Compared through a snapshot.
# Containers, with what their `aux` holds:
DICT = 4  # For each key in its original order, its position among the sorted keys.
LIST = 5
TUPLE = 6
NAMEDTUPLE = 7
MAPPING = 8  # (as for DICT, a defaultdict's factory)
SEQUENCE = 9
DATACLASS = 10
REGISTERED = 11  # The registered function's own data.
FOREIGN = 12  # (as for DICT if it is a mapping, the framework's own data, the backend's name)
PROXY = 13  # Never in a structure: it is replaced by what it wraps.
MODULE = 14
OBJECT = 15  # A Module whose floats are leaves.
VARIABLE = 16  # Its `_facts`. The one child is its `_value`, and adds nothing to a path.
# Nodes without children:
TIE = 17  # The index of the leaf where the same Variable was first seen.
STATIC = 18  # The value, in a Static unless it is an atom.
METHOD = 19  # The function, which is bound to the nearest Module.

FILLED = "_filled_"
"""The attribute in which a rebuilt Module maps paths to leaves that would pass for static."""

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
_registered: dict[type, tuple[Flatten, Unflatten]] = {}

kinds: dict[type, int] = {}
"""The kinds that are settled. Any other class may yet be registered with a framework."""
_registry.type_caches.append(kinds)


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
    if cls in _registered or cls in _BUILT_IN or kind_of(cls) in (ARRAY, MODULE, OBJECT, VARIABLE):
        raise NestError(f"{cls.__qualname__} already has a meaning in a nest")
    register_own(cls, flatten, unflatten)
    _registry.active()


def register_own(cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
    """Register a class of polyarray's at import, when no backend may be loaded."""
    _registry.share_class(cls, flatten, unflatten)
    _registered[cls] = flatten, unflatten
    kinds.pop(cls, None)


def register_family(base: type, kind: int) -> None:
    """Give a class and all its subclasses the kind MODULE, OBJECT or VARIABLE."""
    _families[base] = kind


def family(kind: int) -> type:
    return next(base for base, known in _families.items() if known == kind)


@runs_at_trace_time
def kind_of(cls: type) -> int:
    kind = kinds.get(cls)
    if kind is None:
        kind = _settled_kind(cls)
        if kind is None:
            return _generic_kind(cls)
        kinds[cls] = kind
    return kind


def _settled_kind(cls: type) -> int | None:
    if cls in _BUILT_IN:
        return _BUILT_IN[cls]
    if cls in _registered:
        return REGISTERED
    for base in cls.__mro__:
        if base in _families:
            return _families[base]
    if issubclass(cls, np.generic):
        return FLOAT if issubclass(cls, np.floating) else OPAQUE
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make"):
        return NAMEDTUPLE
    if _registry.owner(cls) is not None:
        return ARRAY
    if (name := framework_of(cls)) is not None:
        return PROXY if cls in _nest_of(name).proxy_types else FOREIGN
    return None


def _generic_kind(cls: type) -> int:
    if dataclasses.is_dataclass(cls):
        return DATACLASS
    # Gymnasium's Dict space is a Mapping, but it describes data rather than holding any.
    if issubclass(cls, Mapping) and not any(base.__name__ == "Space" for base in cls.__mro__):
        return MAPPING
    if issubclass(cls, (list, tuple)):
        return SEQUENCE
    return OPAQUE if cls.__hash__ is None else ATOM


@runs_at_trace_time
def framework_of(cls: type) -> str | None:
    return _registry.first_to_claim(
        lambda backend: (
            backend.nest is not None
            and (cls in backend.nest.proxy_types or backend.nest.is_node_type(cls))
        )
    )


def _nest_of(name: str | None) -> Any:
    return getattr(_registry.shelf, _loaded(str(name))).nest


@runs_at_trace_time
def _loaded(name: str) -> str:
    _registry.load(name)  # A structure may have been unpickled in a fresh process.
    return name


def unwrap(proxy: Any) -> Any:
    return _nest_of(framework_of(type(proxy))).unwrap(proxy)


def sort_keys(keys: Iterable[Key]) -> tuple[tuple[Key, ...], tuple[int, ...]]:
    """Give the keys in leaf order, and the position that each original key has among them."""
    original = list(keys)
    groups: dict[str, list[int]] = {}
    for index, key in enumerate(original):
        groups.setdefault(type(key).__name__, []).append(index)
    ranked = [index for name in sorted(groups) for index in _rank(original, groups[name])]
    order = [0] * len(original)
    for position, index in enumerate(ranked):
        order[index] = position
    return tuple([original[index] for index in ranked]), tuple(order)


def _rank(keys: list[Key], indices: list[int]) -> list[int]:
    if all(type(keys[index]) in (str, int) for index in indices) or len(indices) == 1:
        return sorted(indices, key=lambda index: keys[index])
    try:
        ranked = sorted(indices, key=lambda index: keys[index])
        # Sets and NaN sort without an error, into an order that depends on where they began.
        if all(keys[a] < keys[b] for a, b in itertools.pairwise(ranked)):
            return ranked
    except TypeError:
        pass
    return sorted(indices, key=lambda index: repr(keys[index]))


def _sorted_items(keys: Iterable[Key], values: Iterable[Any]) -> tuple[Any, Any, list[Any]]:
    originals = list(values)
    ranked, order = sort_keys(keys)
    children = [None] * len(order)
    for position, value in zip(order, originals):
        children[position] = value
    return ranked, order, children


def split(kind: int, tree: Any) -> tuple[tuple[Key, ...], Any, Sequence[Any]]:
    """Open a container into its node's `keys` and `aux`, and its children in leaf order."""
    if kind == DICT:
        return _sorted_items(tree, tree.values())
    if kind in (LIST, TUPLE, NAMEDTUPLE, SEQUENCE):
        return (), None, tuple(tree)
    if kind in (MODULE, OBJECT):
        attributes = vars(tree)
        names = sorted([name for name in attributes if not name.endswith("_")])
        return tuple(names), None, [attributes[name] for name in names]
    if kind == MAPPING:
        keys, order, children = _sorted_items(tree, [tree[key] for key in tree])
        is_default = isinstance(tree, collections.defaultdict)
        return keys, (order, tree.default_factory if is_default else None), children
    if kind == DATACLASS:
        fields = _field_names(tree)
        return fields, None, [getattr(tree, name) for name in fields]
    if kind == REGISTERED:
        return _split_registered(tree)
    name = framework_of(type(tree))
    keys, children, aux = _nest_of(name).flatten(tree)
    order = None
    # Some mappings, such as a lazy stack of TensorDicts, have other children than their values.
    if isinstance(tree, Mapping) and all(isinstance(key, str) for key in keys):
        keys, order, children = _sorted_items(keys, children)
    return tuple(keys), (order, Static(aux), name), children


@runs_at_trace_time
def _declared(cls: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    cached = [
        name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, functools.cached_property)
    ]
    return tuple(field.name for field in dataclasses.fields(cls)), (*cached, "__orig_class__")


def _field_names(tree: Any) -> tuple[str, ...]:
    """List the fields, then whatever `__post_init__` added, which a rebuilt instance needs too."""
    fields, derived = _declared(type(tree))
    added = [name for name in getattr(tree, "__dict__", ()) if name not in fields + derived]
    return (*[name for name in fields if hasattr(tree, name)], *sorted(added))


def _split_registered(tree: Any) -> tuple[tuple[Key, ...], Any, Sequence[Any]]:
    result = _registered[type(tree)][0](tree)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Iterable)):
        raise NestError(
            f"the flatten function of {type(tree).__qualname__} must return (children, aux)"
        )
    return (), Static(result[1]), tuple(result[0])


def join(node: Node, children: list[Any]) -> Any:
    """Rebuild a container other than a Module from its children in leaf order."""
    kind, cls, keys, aux, _ = node
    if kind == DICT:
        return {keys[position]: children[position] for position in aux}
    if kind == LIST:
        return children
    if kind == TUPLE:
        return tuple(children)
    if kind == NAMEDTUPLE:
        return _make_namedtuple(cls, children)
    if kind == SEQUENCE:
        return construct(cls, children)
    if kind == MAPPING:
        items = {keys[position]: children[position] for position in aux[0]}
        return construct(cls, items, aux[1])
    if kind == DATACLASS:
        instance = object.__new__(cls)
        for name, child in zip(keys, children):
            object.__setattr__(instance, name, child)
        return instance
    if kind == REGISTERED:
        return _registered[cls][1](aux.value, children)
    order, static, name = aux
    if order is not None:
        children = [children[position] for position in order]
    result = _nest_of(name).unflatten(cls, static.value, children)
    if result is None:  # A TensorDict answers so when it is given a None.
        raise NestError(f"{name} can't rebuild a {cls.__qualname__} around these leaves")
    return result


@traced_as(lambda cls, children: cls(*children))
def _make_namedtuple(cls: Any, children: list[Any]) -> Any:
    return tuple.__new__(cls, children)


def construct(cls: Any, contents: Any, factory: Any = None) -> Any:
    """Call a container's constructor, and check that it took `contents` as its contents."""
    fix = f"can't rebuild a {cls.__qualname__} from a {type(contents).__name__}; use nest.register"
    try:
        is_default = issubclass(cls, collections.defaultdict)
        result = cls(factory, contents) if is_default else cls(contents)
    except TypeError as error:
        raise NestError(f"{fix} ({error})") from error
    if len(result) != len(contents):
        raise NestError(fix)
    return result


def static_node(value: Any, module: Any) -> Node:
    """Describe a value in a Module that is neither a leaf nor a container."""
    cls = type(value)
    if cls is types.MethodType and value.__self__ is module:
        return METHOD, cls, (), value.__func__, ()
    as_it_is = kind_of(cls) == ATOM or (cls is float and value == value and value != 0)
    return STATIC, cls, (), value if as_it_is else Static(value), ()


def static_value(node: Node) -> Any:
    return node[3].value if isinstance(node[3], Static) else node[3]


def keys_of(node: Node) -> Sequence[Key]:
    """Give the step that a path takes to each child."""
    kind, cls, keys, _, children = node
    if kind == NAMEDTUPLE:
        return tuple(cls._fields)
    return keys or tuple(range(len(children)))


def is_mapping(node: Node) -> bool:
    return node[0] in (DICT, MAPPING) or (node[0] == FOREIGN and node[3][0] is not None)


def key_order(node: Node) -> Sequence[int]:
    """Give the positions of a node's children in their original order."""
    if not is_mapping(node):
        return range(len(node[4]))
    order: Sequence[int] = node[3] if node[0] == DICT else node[3][0]
    return order
