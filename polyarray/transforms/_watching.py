"""Keeps NumPy from reading an array that is being differentiated, which would cut its gradient.

NumPy reads some frameworks' eager arrays through a buffer, which nothing can see. So while such a
function runs, the names by which its code knows NumPy and SciPy are lent stand-ins that look first.
"""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._errors import BackendError
from polyarray._tree import Objects, Slot, Table, is_library, package_of
from polyarray.backend import CUTS_A_GRADIENT, Array, FlatFunction, is_traced, owner
from polyarray.transforms._binding import Call

_READERS = ("numpy", "scipy")


def watched(fn: FlatFunction, call: Call, wanted: list[int]) -> FlatFunction:
    """Give the function for a backend to differentiate."""
    is_exposed = wanted and call.backend._offers("is_differentiated")
    # A trace has no values to read, and an outer derivative is watching already.
    if not is_exposed or is_traced(call.arrays[wanted[0]]):
        return fn
    slots = _names_of_readers(call)

    def run(arrays: list[Array]) -> list[Array]:
        written = [x.put(_stand_in(x.value)) for x in slots if x.now() is x.value]
        try:
            return fn(arrays)
        finally:
            for slot, old, new in reversed(written):
                if slot.now() is new:
                    slot.put(old)

    return run if slots else fn


def _names_of_readers(call: Call) -> list[Slot]:
    """Walk only the user's code. All of a Keras model would take longer than its gradient."""
    reach = call.layout.reach
    objects, table, roots, slots = reach.readers or (None, None, [], [])
    objects = objects or Objects(call.node, call.leaves)
    given = objects.all_in(call.node, call.leaves)
    if table is None or not (table.holds() and all(map(operator.is_, given, roots))):
        own = [
            (path, x)
            for path, x in zip([(), *objects.paths], [reach.walker.fn, *given])
            if not (isinstance(x, type) and is_library(x.__module__))
        ]
        table = Table(*[x for _, x in own], reach="own call", paths=[path for path, _ in own])
        slots = [x for x in table.slots if _is_reader(x.value) and _is_users(x)]
        reach.readers = objects, table, given, slots
    return list(slots)


def _is_users(slot: Slot) -> bool:
    """Tell a global or a closure cell. Anything else is data, which a result might keep."""
    is_name = slot.parent is not None and type(slot.parent.value) is types.FunctionType
    return is_name and slot.is_named and slot.write is not None


def _is_reader(value: Any) -> bool:
    if type(value) is types.ModuleType:
        return package_of(value.__name__) in _READERS
    if not callable(value) or isinstance(value, type):
        return False
    return type(value) is np.ufunc or package_of(getattr(value, "__module__", "")) in _READERS


class _StandIn:
    """Does all that a module or a function does. Every thread may safely use it."""

    def __init__(self, real: Any) -> None:
        self.__wrapped__ = real

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        return _stand_in(value) if _is_reader(value) else value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        # A shape, an index or a truth has no gradient to lose.
        is_read = _any(_is_floating, result) and not self.__name__.endswith("_like")
        if is_read and _any(_is_differentiated, [args, *kwargs.values()]):
            raise BackendError(f"{self.__name__}: {CUTS_A_GRADIENT}")
        return result

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.__wrapped__], 0)  # A copy or a pickle gets the real one.


_stand_in = functools.lru_cache(4096)(_StandIn)
"""One for each, so that a `jit` inside the function keeps its trace."""


def _any(test: Callable[[Any], bool], value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(_any(test, item) for item in value)
    return test(value)


def _is_floating(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind not in "biuSUO"
    return isinstance(value, (float, complex))


def _is_differentiated(value: Any) -> bool:
    backend = owner(type(value))
    return backend is not None and backend.is_differentiated(value)
