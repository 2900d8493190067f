"""Turns a leaf into the array that travels, and the result back into a leaf of that kind."""

import enum
from typing import Any

import numpy as np

from polyarray._errors import ConversionError
from polyarray.backend import (
    Array,
    Backend,
    DType,
    cast,
    category,
    dtype_of,
    framework,
    host_backend,
    host_values,
    is_traced,
    move,
    native_order,
    native_variable,
    numeric_owner,
)
from polyarray.distributed._peers import Peers
from polyarray.state import Variable
from polyarray.transforms import misplaced

_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_FLOAT32 = np.dtype(np.float32)


def is_operand(leaf: Any) -> bool:
    is_number = isinstance(leaf, tuple(_NUMBERS)) and not isinstance(leaf, enum.Enum)
    return is_number or numeric_owner(leaf) is not None


class Operand:
    """One array or number. Inside a `jit`, which `tracer` runs, each becomes one of its arrays."""

    def __init__(self, name: str, leaf: Any, tracer: Backend | None) -> None:
        self._name, self._leaf, self._tracer = name, leaf, tracer
        source = numeric_owner(leaf)
        self.home = home = tracer or source or host_backend()
        if source is None:
            leaf = cast(leaf, home.narrow(_number_dtype(name, leaf)), source := host_backend())
        dtype, shape = native_order(dtype_of(leaf, source)), source.shape(leaf)
        if tracer is None and is_traced(leaf):
            raise misplaced()
        if category(dtype) is None or shape is None or any(type(n) is not int for n in shape):
            raise ConversionError(f"expected numbers of a fixed shape, found {dtype} of {shape}")
        if home.narrow(dtype) != dtype and source is not home:
            raise ConversionError(
                f"{home.name} would narrow this {dtype} array; cast it, or call the collective "
                "outside pa.jit"
            )
        self.form, self.shape, self.dtype = (dtype, shape), shape, dtype
        if name == "sum" and category(dtype) == "bool":
            self.dtype = np.dtype(np.int32)
        elif name in ("sum", "mean") and category(dtype) == "float" and dtype.itemsize < 4:
            self.dtype = _FLOAT32
        self.array = move(_as(leaf, self.dtype, source), home)

    def alone(self) -> Array:
        """Give the result in a group of one."""
        copy = move(self.array, self.home, copy=True)
        return self.home.xp.expand_dims(copy, axis=0) if self._name == "gather" else copy

    def leaf_for(self, result: Array, holder: Variable | None, peers: Peers | None) -> Any:
        leaf, home = self._leaf, self.home
        if not framework(home):
            result = np.array(host_values(result))
        if self.dtype == _FLOAT32:
            result = _as(result, self.form[0], home)
        if self._tracer is not None:
            return result
        if not framework(home):
            is_number = numeric_owner(leaf) is None and not result.ndim
            return result.item() if is_number else result[()] if np.isscalar(leaf) else result
        if holder is not None and isinstance(leaf, home.variable_types):
            return native_variable(move(result, home, copy=True), home, *holder._settings)
        return result if peers is None else peers.group.guard(result, leaf)


def _number_dtype(name: str, number: Any) -> DType:
    least = {"mean": float, "sum": int}.get(name, bool)
    kinds = list(_NUMBERS)[list(_NUMBERS).index(least) :]
    return np.dtype(_NUMBERS[next((cls for cls in kinds if isinstance(number, cls)), least)])


def _as(array: Array, dtype: DType, backend: Backend) -> Array:
    if backend.numpy_dtype(array.dtype) == dtype:
        return array
    return backend.xp.astype(array, backend.native_dtype(dtype))
