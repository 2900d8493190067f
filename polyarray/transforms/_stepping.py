"""Hands loops and branches to the backend, and runs in Python those that it doesn't take.

A tracer sees every branch and every body, and so refuses those that disagree. To refuse the same
programs, Python *rehearses* what it would otherwise skip: it runs that once, and drops the values.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from polyarray._errors import BackendError
from polyarray.backend import Array, Backend, FlatFunction, place_with

_rehearsing: ContextVar[bool] = ContextVar("polyarray_rehearsing", default=False)
is_rehearsing = _rehearsing.get


class Skipped(Exception):
    """Ends the rehearsal of a function that can't take the values that it was given."""


def attempt(call: Callable[[], Any]) -> Any:
    """Call a user's function. In a rehearsal it may fail, since its values aren't meant for it."""
    try:
        return call()
    except Exception as error:
        if _rehearsing.get():
            raise Skipped from error
        raise


def _rehearse(backend: Backend, fn: FlatFunction, arrays: list[Array]) -> list[Array] | Skipped:
    token = _rehearsing.set(True)
    try:
        with np.errstate(all="ignore"):
            return backend.loops.call(fn, arrays)
    except Skipped as skipped:
        return skipped
    finally:
        _rehearsing.reset(token)


def _own(
    backend: Backend, method: Callable[..., list[Array] | None], *arguments: Any
) -> list[Array] | None:
    """In a rehearsal, the backend's own loop might never end."""
    if not _rehearsing.get():
        return method(*arguments)
    if backend.loops.is_recording():  # The trace may be kept, with the loop cut short in it.
        raise Skipped
    return None


def scan(
    backend: Backend,
    fn: FlatFunction,
    carry: list[Array],
    xs: list[Array],
    length: Any,
    reverse: bool,
) -> list[Array]:
    if (outputs := _own(backend, backend.loops.scan, fn, carry, xs, length, reverse)) is not None:
        return outputs
    xp, count = backend.xp, len(carry)
    if not isinstance(length, int):
        raise BackendError(f"{backend.name} can't run this scan for every length")
    if length == 0 or _rehearsing.get():
        tried = _rehearse(backend, fn, carry + [_some_row(backend, x) for x in xs])
        if isinstance(tried, Skipped):
            raise tried.__cause__ or tried
        ys = [xp.broadcast_to(y[None, ...], (length, *y.shape)) for y in tried[count:]]
        return backend.loops.call(list, carry + ys)
    rows = []
    for index in reversed(range(length)) if reverse else range(length):
        outputs = backend.loops.call(fn, carry + [x[index, ...] for x in xs])
        carry = outputs[:count]
        rows.append(outputs[count:])
    return carry + [backend.stack(list(y), 0) for y in zip(*(rows[::-1] if reverse else rows))]


def _some_row(backend: Backend, x: Array) -> Array:
    if x.shape[0]:
        return x[0, ...]
    return place_with(backend.xp.zeros(tuple(x.shape[1:]), dtype=x.dtype), backend, x)


def cond(
    backend: Backend,
    pred: Array,
    if_true: FlatFunction,
    if_false: FlatFunction,
    arrays: list[Array],
) -> list[Array]:
    if (outputs := _own(backend, backend.loops.cond, pred, if_true, if_false, arrays)) is not None:
        return outputs
    if pred:
        outputs = backend.loops.call(if_true, arrays)
        _rehearse(backend, if_false, arrays)
        return outputs
    _rehearse(backend, if_true, arrays)
    return backend.loops.call(if_false, arrays)


def while_loop(
    backend: Backend, go_on: FlatFunction, step: FlatFunction, carry: list[Array]
) -> list[Array]:
    if (outputs := _own(backend, backend.loops.while_loop, go_on, step, carry)) is not None:
        return outputs
    first = carry
    while not _rehearsing.get() and backend.loops.call(go_on, carry)[0]:
        carry = backend.loops.call(step, carry)
    if carry is not first:
        return carry
    _rehearse(backend, step, carry)
    return backend.loops.call(list, carry)
