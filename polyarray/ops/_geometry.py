"""Reads how a window moves over an array."""

from typing import Any

from polyarray._errors import NestError
from polyarray.backend import Array, Backend
from polyarray.ops._settings import Pairs, Shape, Sizes, integer, is_sequence, pair, shape_of, shown


def image_shape(name: str, backend: Backend, x: Array) -> Shape:
    shape = shape_of(name, backend, x)
    if not 3 <= len(shape) <= 5:
        raise NestError(
            f"{name}: x must be [batch, *space, channels] with 1 to 3 spatial axes, "
            f"found {shown(shape)}"
        )
    return shape


def for_each_axis(name: str, label: str, value: Any, shape: Shape) -> Sizes:
    """Read a positive number for all spatial axes, or one for each."""
    if not is_sequence(value):
        return (integer(name, label, value, 1),) * (len(shape) - 2)
    _check_count(name, label, value, shape)
    return tuple([integer(name, label, each, 1) for each in value])


def _check_count(name: str, label: str, values: Any, shape: Shape) -> None:
    if len(values) != len(shape) - 2:
        raise NestError(
            f"{name}: {label} must have an entry for each of the {len(shape) - 2} spatial axes of "
            f"x {shown(shape)}, found {values!r}"
        )


def read_padding(name: str, padding: Any, shape: Shape, spans: Sizes, stride: Sizes) -> Pairs:
    """Give a pair for each spatial axis, within which a window of these spans must fit."""
    space = shape[1:-1]
    if isinstance(padding, str) or padding is None:
        word = str(padding).strip().lower()
        if word not in ("valid", "same"):
            raise NestError(
                f"{name}: padding must be 'valid', 'same', a number, or a pair for each spatial "
                f"axis of x {shown(shape)}, found {padding!r}"
            )
        pairs = [
            _same(name, shape, *each) if word == "same" else (0, 0)
            for each in zip(space, spans, stride)
        ]
    elif is_sequence(padding) and not (len(space) == 1 and _is_one_pair(padding)):
        _check_count(name, "padding", padding, shape)
        pairs = [pair(name, "padding", each) for each in padding]
    else:
        pairs = [pair(name, "padding", padding)] * len(space)
    for size, span, (before, after) in zip(space, spans, pairs):
        if isinstance(size, int) and before + size + after < span:
            raise NestError(
                f"{name}: a window that spans {shown(spans)} doesn't fit in x {shown(shape)} with "
                f"padding {pairs}; the axes are [batch, *space, channels]"
            )
    return tuple(pairs)


def _is_one_pair(padding: Any) -> bool:
    return len(padding) == 2 and not is_sequence(padding[0])


def _same(name: str, shape: Shape, size: Any, span: int, step: int) -> tuple[int, int]:
    """Pad so that there are `ceil(size / step)` windows."""
    if isinstance(size, int):
        total = max(span - 1 - (size - 1) % step, 0) if size else 0
    elif step == 1 or span == 1:
        total = span - 1
    else:
        raise NestError(
            f"{name}: with a stride, 'same' depends on a size that is open in x {shown(shape)}; "
            f"give the padding in numbers, such as {(span - 1) // 2}"
        )
    return total // 2, total - total // 2
