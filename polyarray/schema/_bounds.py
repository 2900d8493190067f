"""Reads a schema's bounds, checks values against them, and samples between them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from polyarray._errors import ConversionError, SchemaError
from polyarray.backend import (
    DType,
    HostArray,
    category,
    dtype_info,
    dtype_limits,
    host_values,
    is_inexact,
    private_copy,
)
from polyarray.schema._dimensions import Dimension

if TYPE_CHECKING:
    from numpy.random import Generator  # Importing NumPy doesn't import this.

Bound = HostArray | None


def read_bound(bound: Any, which: str, shape: tuple[Dimension, ...], dtype: DType) -> Bound:
    """Give a read-only array of `dtype`, 0-d if uniform, or `None` if it bounds nothing."""
    if bound is None:
        return None
    try:
        values = host_values(bound)
    except ConversionError as error:
        raise SchemaError(f"the {which} is not usable: {error}") from None
    if category(dtype) == "complex":
        raise SchemaError(f"complex numbers have no order, so {dtype} can have no {which}")
    if category(values.dtype) in (None, "complex") or np.isnan(values).any():
        raise SchemaError(f"the {which} must be real numbers, found {bound!r}")
    trailing = zip(values.shape[::-1], shape[::-1])
    if values.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in trailing):
        raise SchemaError(f"a {which} of shape {values.shape} doesn't broadcast to {list(shape)}")
    if (values == (-np.inf if which == "minimum" else np.inf)).all():
        return None
    if (values == values.flat[0]).all():
        values = np.asarray(values.flat[0])
    truncates = is_inexact(values.dtype) and not is_inexact(dtype)
    if truncates and not (np.isfinite(values) & (values == np.floor(values))).all():
        raise SchemaError(f"the {which} of {dtype} must be whole numbers")
    try:
        stored = private_copy(values, dtype)
    except ConversionError as error:
        raise SchemaError(f"the {which} is out of range: {error}") from None
    # Memory that belongs to a bytes object can't be made writable again.
    return np.frombuffer(stored.tobytes(), dtype).reshape(stored.shape)


def bound_key(bound: Bound) -> Any:
    return None if bound is None else (bound.shape, tuple(bound.ravel().tolist()))


def format_bound(bound: HostArray) -> str:
    return " ".join(np.array2string(bound, separator=", ", threshold=8).split())


def out_of_bounds(leaf: Any, dtype: DType, minimum: Bound, maximum: Bound) -> str | None:
    """Count the values outside the bounds, in words."""
    values = host_values(leaf)
    faults = []
    with np.errstate(all="ignore"):
        if is_inexact(dtype):
            # Compare in the narrower dtype, in which a value on the bound stays on it.
            dtype = min(dtype, values.dtype, key=lambda candidate: candidate.itemsize)
            values = values.astype(dtype, copy=False)
            faults.append((np.isnan(values), "NaN"))
        for bound, compare, words in [
            (minimum, np.less, "below the minimum"),
            (maximum, np.greater, "above the maximum"),
        ]:
            if bound is not None:
                shown = f" {format_bound(bound)}" if bound.ndim == 0 else ""
                faults.append((compare(values, bound.astype(dtype)), words + shown))
    counts = [(int(np.count_nonzero(mask)), words) for mask, words in faults]
    parts = [f"{count} of {values.size} values {words}" for count, words in counts if count]
    return "; ".join(parts) or None


def draw(
    rng: "Generator", shape: tuple[int, ...], dtype: DType, minimum: Bound, maximum: Bound
) -> HostArray:
    """Sample values that 32 bits can hold where the bounds allow, so that narrowing keeps them."""
    kind = category(dtype)
    if kind == "complex":
        parts = rng.standard_normal((2, *shape), np.float32)
        return np.asarray(parts[0] + 1j * parts[1], dtype)
    if kind != "float":
        return _draw_integers(rng, shape, dtype, minimum, maximum)
    low = np.asarray(-np.inf if minimum is None else minimum, np.float64)
    high = np.asarray(np.inf if maximum is None else maximum, np.float64)
    single = np.finfo(np.float32)
    least, most = _overlap(low, high, np.float64(single.min), np.float64(single.max))
    low, high = np.where(np.isfinite(low), least, low), np.where(np.isfinite(high), most, high)
    normal, fraction = rng.standard_normal(shape), rng.random(shape)
    with np.errstate(all="ignore"):
        values = np.select(
            [np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
            # `high - low` overflows for bounds such as a dtype's own limits.
            [low * (1 - fraction) + high * fraction, low + abs(normal), high - abs(normal)],
            normal,
        )
        rounded = values.astype(np.float32)
        values = np.where(np.isfinite(rounded), rounded, values)
    largest = float(dtype_info(dtype).max)
    return np.asarray(np.clip(np.clip(values, -largest, largest), low, high)).astype(dtype)


def _draw_integers(
    rng: "Generator", shape: tuple[int, ...], dtype: DType, minimum: Bound, maximum: Bound
) -> HostArray:
    least, most = dtype_limits(dtype)
    wide, narrow = (np.int64, np.int32) if least < 0 else (np.uint64, np.uint32)
    usual = np.iinfo(narrow)
    low = np.asarray(max(least, usual.min) if minimum is None else minimum).astype(wide)
    high = np.asarray(min(most, usual.max) if maximum is None else maximum).astype(wide)
    if minimum is None:
        low = np.minimum(low, high)
    low, high = _overlap(low, np.maximum(low, high), wide(usual.min), wide(usual.max))
    return np.asarray(rng.integers(low, high, shape, dtype=wide, endpoint=True)).astype(dtype)


def _overlap(low: Any, high: Any, least: Any, most: Any) -> tuple[HostArray, HostArray]:
    """Shrink each range to its part from `least` to `most`, if it has one."""
    meets = (low <= most) & (high >= least)
    inner_low, inner_high = np.maximum(low, least), np.minimum(high, most)
    return np.where(meets, inner_low, low), np.where(meets, inner_high, high)
