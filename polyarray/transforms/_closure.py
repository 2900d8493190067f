"""Sorts a table of state into the inputs of a trace and its key, and lends it traced arrays."""

import contextlib
import enum
import functools
import math
import operator
import sys
import types
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NoReturn

from polyarray._tree import (
    NAMESPACES,
    VARIABLES,
    Loan,
    Slot,
    Static,
    Table,
    container_kind,
    engine,
    package_of,
    register_own,
    same_objects,
)
from polyarray.backend import Array, Backend, framework, known_values, move, numeric_owner, owner
from polyarray.transforms._effects import is_alone

LARGE = 2**22
"""An array of more bytes than this is not copied to another framework at each call."""

_NUMPYS_OWN = {"std", "var", "repeat", "transpose", "sort", "view"}
"""Methods that a framework's arrays have too, with another meaning."""
_ALIKE = {"shape", "ndim", "T", "reshape", "astype", "sum", "mean", "__iter__", "__mul__"}
"""What a NumPy array can be asked that a framework's array answers in the same way."""
_VALUE_PACKAGES = {"numpy", *sys.stdlib_module_names}


class Lends(enum.IntEnum):
    """Which arrays are inputs. The others are constants, so that Python can use their values."""

    ALL = 0
    NOT_NUMPYS = 1
    VARIABLES = 2
    NONE = 3


class Closure:
    """One table, as a trace on one backend depends on it."""

    def __init__(self, table: Table, backend: Backend, lends: Lends) -> None:
        self.table, self._backend, self.lends = table, backend, lends
        self.inputs: list[Slot] = []
        self.bulk: list[Slot] = []
        """What is too large to compare or copy. The function gets a `_Tripwire` in its place."""
        self._constants: list[Slot] = []
        self._pinned: list[Slot] = []
        """The Variables whose very arrays a trace holds."""
        self._can_write = functools.cache(is_alone)
        self.tokens = [(slot.step, self._token(slot)) for slot in table.slots]
        """A step and a token for each slot. Equal lists mean that one trace serves both."""
        self.key: Hashable = None
        self._reads = list(map(_reader, self.inputs))
        arrays = [*map(operator.call, self._reads)]
        self._described = engine().describe(arrays)
        self._moved = [i for i, x in enumerate(arrays) if owner(type(x)) is not backend]
        self._contents = list(map(_contents, self._constants))
        self._keeps_arrays = same_objects(map(_reader, self._pinned))
        self.has_arrays = bool(self.inputs or self._constants or self._pinned)

    def is_current(self) -> bool:
        """Tell whether the arrays that are no inputs are as they were."""
        is_same = not self._constants or list(map(_contents, self._constants)) == self._contents
        return is_same and self._keeps_arrays()

    def arrays(self) -> list[Array] | None:
        """Give the inputs, or `None` if an array has changed in a way that the key depends on."""
        if not self.is_current():
            return None
        if not self._reads:
            return []
        arrays = [*map(operator.call, self._reads)]
        if engine().describe(arrays) != self._described:
            return None
        for index in self._moved:
            arrays[index] = move(arrays[index], self._backend)
        return arrays

    def _token(self, slot: Slot) -> Any:
        value = slot.value
        cls: Any = type(value)
        if value is None:
            return None
        if slot.first is not None:
            return "as at", slot.first.path
        if slot.role in VARIABLES:
            token = self._array_token(slot, value._value)
            self._pinned += [slot] if isinstance(token, _Identity) else []
            return cls, value._settings, token
        if slot.role == "array" and numeric_owner(value) is not None:
            return self._array_token(slot, value)
        if slot.role == "bulk":
            self.bulk.append(slot)
            return cls
        if slot.parent is None and slot.step:  # An argument's, which the call's own key has.
            return cls
        if slot.role == "holder":
            is_nest = container_kind(cls) or cls.__eq__ is not object.__eq__
            return cls if is_nest else (cls, _Identity(value))
        # Only these are sure to equal themselves.
        is_value = slot.role == "number" or package_of(cls.__module__) in _VALUE_PACKAGES
        if is_value and cls.__hash__ is None:  # It may change in place, as a bytearray does.
            self._constants.append(slot)
        return Static(value) if is_value and cls.__eq__ is not object.__eq__ else _Identity(value)

    def _array_token(self, slot: Slot, array: Array) -> Hashable:
        source = numeric_owner(array)
        if source is None:
            return _Identity(array)
        form, is_own = form_of(array), source is self._backend
        is_variable = slot.role != "array"
        # The graph holds these itself, and so sees what is written to them.
        if is_own and (
            isinstance(array, source.variable_types)
            or (source.variable_types and slot.in_library and not is_variable)
        ):
            return _Identity(array)
        if not is_own and _size_of(array, source) > LARGE:
            self.bulk.append(slot)
            return form
        if self._is_lent(slot, source, is_variable):
            self.inputs.append(slot)
            return form
        can_change = source.mutable or isinstance(array, source.variable_types)
        if not can_change or (is_own and source.variable_types):
            return _Identity(array)
        self._constants.append(slot)
        return _contents(slot)

    def _is_lent(self, slot: Slot, source: Backend, is_variable: bool) -> bool:
        if self.lends >= (Lends.NONE if is_variable else Lends.VARIABLES):
            return False
        if source is not self._backend and not is_variable:
            is_numpys = not framework(source) and self.lends is Lends.ALL and not slot.in_library
            if not is_numpys or self._needs_numpy(slot):
                return False
        return id(slot.value) not in self._cached and self._can_lend(slot)

    def _needs_numpy(self, slot: Slot) -> bool:
        """Tell whether the code may do something to an array that only NumPy would do right."""
        step = slot.step if slot.is_named else None  # Code reads an item with no name before it.
        uses = {use for subject, use in self.table.names.chains if subject in (step, slot.step)}
        if not slot.is_named:
            uses &= {"dtype", "size", "max", "min"}
        dtype = slot.value.dtype
        if self._backend.narrow(dtype) != dtype and (dtype.kind in "iu" or "__mul__" in uses):
            return True
        return self._uses_numpys_own or not uses <= _ALIKE

    def _can_lend(self, slot: Slot) -> bool:
        """A Variable answers each thread by itself. Any other place is written for them all."""
        return slot.role in VARIABLES or (slot.can_be_written() and self._can_write())

    @functools.cached_property
    def _uses_numpys_own(self) -> bool:
        names = self.table.names
        methods = {method for subject, method in names.calls if subject not in NAMESPACES}
        asks = {"ndarray", "generic", "isscalar"} & (names.attributes | names.tallies)
        return bool(asks or _NUMPYS_OWN & methods)

    @functools.cached_property
    def _cached(self) -> set[int]:
        """What a library's wrapper, such as `jax.jit` or `functools.cache`, would keep."""
        wrapped = self.table.wrapped
        slots = Table(*wrapped, reach="call").slots if wrapped else []
        return {id(slot.value) for slot in slots}

    def layout(self) -> list[Any]:
        """Say which slots are inputs, and which are left out."""
        return [[(x.path, self.tokens[x.index]) for x in own] for own in (self.inputs, self.bulk)]

    def users_part(self) -> list[Any]:
        """Give the tokens, but for those of a library's own bookkeeping."""
        named = self.table.names.attributes
        slots = zip(self.table.slots, self.tokens)
        return [token for slot, token in slots if not slot.in_library or slot.step in named]

    @contextlib.contextmanager
    def lent(self, arrays: list[Array]) -> Iterator[Loan]:
        """Put these arrays in the inputs' slots for a while."""
        if not all(map(self._can_lend, self.bulk)):
            raise UsesBulk
        trips: list[Slot] = []
        given = [*zip(self.inputs, arrays), *[(x, _Tripwire(x, trips)) for x in self.bulk]]
        loan = Loan({id(slot.value): x for slot, x in given if slot.role in VARIABLES})
        written: list[tuple[Slot, Any, Any]] = []
        try:
            written += (slot.put(x) for slot, x in given if slot.role not in VARIABLES)
            with loan.running():
                yield loan
        finally:
            for slot, old, new in reversed(written):
                if slot.now() is new:
                    slot.put(old)
            if trips:
                raise UsesBulk


class UsesBulk(Exception):
    """Ends the trace of a function that reads something too large to check at each call."""


class _Tripwire:
    """Stands in for a large value while a function is traced, to show whether that is used."""

    def __init__(self, slot: Slot, trips: list[Slot]) -> None:
        self._trip = functools.partial(trips.append, slot)
        if slot.role != "bulk":
            array = _reader(slot)()
            self.shape, self.dtype, self.ndim = array.shape, array.dtype, len(array.shape)

    def trip(self, *_: Any, **__: Any) -> NoReturn:
        self._trip()
        raise UsesBulk

    def __len__(self) -> int:
        return int(self.shape[0])

    __class__ = property(trip)  # What `isinstance` asks.
    __getattr__ = __getitem__ = __setitem__ = __iter__ = __contains__ = __bool__ = trip
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __array__ = trip
    __neg__ = __abs__ = __invert__ = __reversed__ = __repr__ = trip


for _name in ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or"):
    for _side in ("", "r"):
        setattr(_Tripwire, f"__{_side}{_name}__", _Tripwire.trip)
register_own(_Tripwire, _Tripwire.trip, _Tripwire.trip)


class _Identity:
    """Equals another for the same object, without keeping that alive."""

    __slots__ = ("_get", "_id")

    def __init__(self, value: Any) -> None:
        self._id = id(value)
        is_weak = type(value).__weakrefoffset__ and not _is_swappable(value)
        self._get = weakref.ref(value) if is_weak else lambda: value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._get() is other._get() is not None

    def __hash__(self) -> int:
        return self._id


def _is_swappable(value: Any) -> bool:
    """A weak reference stops torch's `swap_tensors`. The graph holds such an array anyway."""
    backend = owner(type(value))
    return backend is not None and backend.mutable


def _reader(slot: Slot) -> Any:
    if slot.role in VARIABLES:
        return functools.partial(getattr, slot.value, "_value")
    return types.MethodType(operator.attrgetter("value"), slot)


def _contents(slot: Slot) -> Static:
    value = _reader(slot)()
    backend = numeric_owner(value)
    return Static(value if backend is None else known_values(value))


def _size_of(array: Array, backend: Backend) -> int:
    dtype, shape = backend.numpy_dtype(array.dtype), backend.shape(array) or ()
    sizes = [size for size in shape if type(size) is int]
    return math.prod(sizes) * (1 if dtype is None else dtype.itemsize)


def form_of(array: Array) -> Hashable:
    """Give all that a traced function can tell of an array."""
    backend = owner(type(array))
    assert backend is not None
    dtype = backend.numpy_dtype(array.dtype)
    is_weak = getattr(array, "weak_type", False)
    return backend.shape(array), str(array.dtype) if dtype is None else dtype, is_weak
