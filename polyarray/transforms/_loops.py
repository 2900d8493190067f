"""Loops and branches that a trace keeps whole."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from polyarray._arguments import as_integer, as_switch
from polyarray._errors import NestError, format_path
from polyarray._tree import engine
from polyarray.backend import (
    Array,
    Backend,
    FlatFunction,
    cast,
    is_inexact,
    loop_refusal,
    numeric_owner,
)
from polyarray.schema import format_array
from polyarray.state import in_transform
from polyarray.transforms import _stepping
from polyarray.transforms._bodies import Agreement, Body, Form, call, same_shape
from polyarray.transforms._flat import gather_on_device, separate_leaves
from polyarray.transforms._wrapping import check_callable

_Carry = TypeVar("_Carry")
_Result = TypeVar("_Result")


def scan(
    fn: Callable[[_Carry, Any], tuple[_Carry, _Result]],
    carry: _Carry,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[_Carry, _Result]:
    """Call `fn(carry, x)` for each row of `xs`, and give the last carry and the stacked `ys`.

    Args:
        fn: A pure function that returns `(carry, y)`. The carry keeps its structure, shapes and
            dtypes.
        carry: Any nest. Its Python numbers become float32, int32 or bool arrays.
        xs: A nest of arrays of one length, or `None`.
        length: The number of steps, if there is no `xs`.
        reverse: Whether to go from the last row to the first. `ys` keeps the order of `xs`.

    >>> pa.scan(lambda total, x: (total + x, total), 0.0, np.float32([1, 2, 3]))[1]
    array([0., 1., 3.], dtype=float32)
    """
    check_callable(fn)
    body = Body((fn,), {"carry": carry, "xs": xs})
    backend = body.backend
    first, rows = Form(carry, backend, "carry", "the first carry"), Form(xs, backend, "xs", "xs")
    length, count = _length(rows, length, backend), len(first.arrays)
    ys = Agreement(backend, "y")

    def step(arrays: list[Array]) -> list[Array]:
        own = first.lend(arrays[:count])
        result = call(fn, (own, rows.lend(arrays[count:])), backend, own)
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            found = type(result).__name__
            found += f" of length {len(result)}" if isinstance(result, (tuple, list)) else ""
            raise NestError(f"scan's function must return (carry, y), found {found}")
        name = "the first step" if ys.form is None else "a later step"
        return first.take(result[0], "the next carry") + ys.take(result[1], name)

    arrays = _together(first.arrays + rows.arrays, (carry, xs), backend)
    is_reversed = bool(as_switch(reverse, "reverse", NestError))
    outputs = _stepping.scan(
        backend, step, arrays[:count], arrays[count:], length, is_reversed, body.guard
    )
    return first.fill(outputs[:count]), ys.fill(outputs[count:])


def cond(
    pred: Any, if_true: Callable[..., _Result], if_false: Callable[..., _Result], *args: Any
) -> _Result:
    """Give `if_true(*args)` or `if_false(*args)`, by a bool scalar that may be traced.

    The two are pure, and their results have one structure, shapes and dtypes. The one that isn't
    chosen shows in neither the result nor the gradient.

    >>> pa.cond(np.float32(-4) > 0, np.sqrt, np.negative, np.float32(-4)).item()
    4.0
    """
    check_callable(if_true, if_false)
    backend = Body((if_true, if_false), {"pred": pred, "args": args}, follows=False).backend
    frame, arrays = separate_leaves(*engine().flatten({"args": args}, None), backend)
    result = Agreement(backend, "result")

    def branch(fn: Callable[..., Any], name: str) -> FlatFunction:
        return lambda own: result.take(call(fn, frame.lend(own, backend)["args"], backend), name)

    chooser, *arrays = _together(
        [_predicate(pred, "pred", backend), *arrays], (pred, args), backend
    )
    branches = branch(if_true, "if_true"), branch(if_false, "if_false")
    chosen: _Result = result.fill(_stepping.cond(backend, chooser, *branches, arrays))
    return chosen


def while_loop(
    go_on: Callable[[_Carry], Any], step: Callable[[_Carry], _Carry], carry: _Carry
) -> _Carry:
    """Repeat `carry = step(carry)` while `go_on(carry)`, and give the last carry.

    The carry is as for `scan`. No gradient passes through the loop.

    >>> pa.while_loop(lambda n: n < 100, lambda n: n * 2, 1).item()
    128
    """
    check_callable(go_on, step)
    body = Body((step, go_on), {"carry": carry})
    backend = body.backend
    first = Form(carry, backend, "carry", "the first carry")

    def test(arrays: list[Array]) -> list[Array]:
        return [_predicate(call(go_on, (first.lend(arrays),), backend), "go_on's result", backend)]

    def advance(arrays: list[Array]) -> list[Array]:
        own = first.lend(arrays)
        return first.take(call(step, (own,), backend, own), "the next carry")

    outputs = _stepping.while_loop(
        backend, test, advance, _together(first.arrays, carry, backend), body.guard
    )
    floating = [i for i, x in enumerate(outputs) if is_inexact(backend.numpy_dtype(x.dtype))]
    sealed = backend.stop_gradient([outputs[i] for i in floating], loop_refusal) if floating else []
    for index, array in zip(floating, sealed):
        outputs[index] = array
    last: _Carry = first.fill(outputs)
    return last


def _together(arrays: list[Array], tree: Any, backend: Backend) -> list[Array]:
    """Put what came from the host or from Python on the device of the backend's own arrays."""
    own = set(map(id, engine().flatten(tree, None)[0]))
    gather_on_device(arrays, [i for i, x in enumerate(arrays) if id(x) not in own], backend)
    return arrays


def _predicate(value: Any, name: str, backend: Backend) -> Array:
    source = numeric_owner(value)
    if source is None and not isinstance(value, bool):
        found = type(value).__name__
    else:
        dtype = np.dtype(bool) if source is None else source.numpy_dtype(value.dtype)
        shape = () if source is None else source.shape(value)
        if dtype == np.bool_ and not shape:
            return cast(value, np.dtype(bool), backend)
        found = format_array(dtype, shape, {})
        found += "; reduce it with xp.any or xp.all, or choose by element with xp.where" * bool(
            shape
        )
    raise NestError(f"{name} must be a bool scalar, found {found}")


def _length(rows: Form, length: Any, backend: Backend) -> Any:
    """Give the number of steps, which may be a named size of a trace."""
    is_symbolic = (
        in_transform.get() and hasattr(length, "__floordiv__") and not numeric_owner(length)
    )
    if length is not None and (isinstance(length, (int, float)) or not is_symbolic):
        length = as_integer(length, "length")
        if length < 0:
            raise NestError(f"length can't be negative, found {length}")
    if length is None and not rows.arrays:
        raise NestError("scan needs arrays in xs, or a length")
    source = "length is"
    for index, array in enumerate(rows.arrays):
        shape = backend.shape(array)
        if shape is not None and not (shape and same_shape([length], shape[:1])):
            found = f"the length is {shape[0]}, but {source} {length}" if shape else _NO_AXIS
            raise NestError(f"at {format_path(rows.frame.path(index))}: {found}")
        if length is None and shape:
            length, source = shape[0], f"that of {format_path(rows.frame.path(index))} is"
    return length


_NO_AXIS = "a scalar has no axis to scan along; close over it, or make one array of a list"
