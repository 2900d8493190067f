"""Presents a function of nests to a backend as a function of a flat list of arrays."""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from polyarray._errors import BackendError, ConversionError, Path, located
from polyarray.backend import Array, Backend
from polyarray.backend._default import host_backend
from polyarray.backend._move import beside, cast, move, numeric_owner
from polyarray.backend._registry import HOST
from polyarray.backend._tracing import keep_unconverted
from polyarray.module import Module
from polyarray.nest import _kinds
from polyarray.nest._arrays import backend_among, common_backend
from polyarray.nest._engine import engine
from polyarray.nest._models import find_models
from polyarray.nest._nodes import Node
from polyarray.nest._static import Static
from polyarray.nest._structure import paths
from polyarray.transforms._purity import call_pure

_Function = TypeVar("_Function", bound=Callable[..., Any])


def standing_for(fn: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Give a wrapper the name and docstring of the function that it transforms."""
    if not callable(fn):
        raise BackendError(f"expected a function, found {type(fn).__name__}")

    def decorate(wrapper: _Function) -> _Function:
        functools.update_wrapper(wrapper, fn, updated=())  # A Module's attributes stay its own.
        keep_unconverted([wrapper])
        return wrapper

    return decorate


def bound_module(fn: Any) -> tuple[Module | None, Any]:
    """Split a Module, or a method of one, into that Module and a function that takes it first."""
    if isinstance(fn, Module) and callable(fn):
        return fn, type(fn).__call__
    if isinstance(fn, types.MethodType) and isinstance(fn.__self__, Module):
        return fn.__self__, fn.__func__
    return None, fn


class Frame(NamedTuple):
    """A nest without its arrays."""

    node: Node
    statics: list[Any]
    """Its leaves, with `None` for each array."""
    places: tuple[int, ...]
    """The index of each array among the leaves."""

    def fill(self, arrays: list[Array]) -> Any:
        leaves = list(self.statics)
        for place, array in zip(self.places, arrays):
            leaves[place] = array
        return engine().unflatten(self.node, leaves)

    def path(self, index: int) -> Path:
        return paths(self.node)[self.places[index]]

    def key(self) -> tuple[Any, ...]:
        """Give a value that is equal for frames that a function can't tell apart."""
        statics = Static(self.statics) if len(self.places) < len(self.statics) else None
        return self.node, self.places, statics


def separate(leaves: list[Any], node: Node, backend: Backend) -> tuple[Frame, list[Array]]:
    """Take the arrays out of a flattened nest, and convert those from NumPy to `backend`."""
    arrays: list[Array] = []
    places, converted = [], []
    for place, leaf in enumerate(leaves):
        source = numeric_owner(leaf)
        if source is None:
            continue
        if source is not backend:
            try:
                leaf = move(leaf, backend)
            except ConversionError as error:
                raise located(error, paths(node)[place]) from error.__cause__
            converted.append(len(arrays))
        leaves[place] = None
        places.append(place)
        arrays.append(leaf)
    if 0 < len(converted) < len(arrays):
        own = arrays[min(set(range(len(arrays))) - set(converted))]
        if backend.device_name(backend.device(own)) is not None:
            for index in converted:
                arrays[index] = beside(arrays[index], backend, own)
    return Frame(node, leaves, tuple(places)), arrays


def enclosures(node: Node, module: int | None = None) -> list[tuple[int | None, Any]]:
    """For each leaf, give the kind of the nearest Module, and the facts of its Variable if any."""
    if node is None or node[0] == _kinds.VARIABLE:
        return [(module, node and node[3])]
    if node[0] in (_kinds.MODULE, _kinds.OBJECT):
        module = node[0]
    found = []
    for child in node[4]:
        found += enclosures(child, module)
    return found


class Arguments:
    """The arguments of one call, as a backend, a frame and a list of arrays."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        leaves, node, _, objects = engine().survey({"args": args, "kwargs": kwargs})
        self.models = find_models(leaves, node, objects)
        self.backend = backend_among(leaves, node, self.models)
        if self.backend.name != HOST and any(isinstance(x, (float, np.floating)) for x in leaves):
            self._lift_floats(leaves, node)
        self.frame, self.arrays = separate(leaves, node, self.backend)

    def _lift_floats(self, leaves: list[Any], node: Node) -> None:
        """Make NumPy arrays of an Object's floats, as wide as the arrays that they will meet."""
        widths = {
            dtype.itemsize
            for leaf in leaves
            if not isinstance(leaf, np.generic) and (source := numeric_owner(leaf)) is not None
            if (dtype := source.numpy_dtype(leaf.dtype)) is not None and dtype.kind == "f"
        }
        dtype = np.dtype(np.float64 if widths == {8} else np.float32)
        for place, (module, _) in enumerate(enclosures(node)):
            if module == _kinds.OBJECT and isinstance(leaves[place], float):
                try:
                    leaves[place] = cast(float(leaves[place]), dtype, host_backend())
                except ConversionError as error:
                    raise located(error, paths(node)[place]) from None


class FlatCall:
    """Calls `fn` with a frame of arguments, and keeps the frame of what it last returned."""

    def __init__(self, fn: Callable[..., Any], frame: Frame, backend: Backend) -> None:
        self._fn, self._frame, self._backend = fn, frame, backend
        self.output = Frame(None, [None], ())

    def __call__(self, arrays: list[Array]) -> list[Array]:
        leaves, node = engine().flatten(call_pure(self._fn, self._frame.fill(arrays)), None)
        found = common_backend(leaves, lambda index: ("result", *paths(node)[index]))
        if found is not None and found.name not in (HOST, self._backend.name):
            raise BackendError(
                f"the function was given {self._backend.name} arrays, but returned {found.name} "
                "ones; pass every array and Module that it uses as an argument"
            )
        self.output, outputs = separate(leaves, node, self._backend)
        return outputs
