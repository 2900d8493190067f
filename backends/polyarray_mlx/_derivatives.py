"""Reverse-mode derivatives in MLX."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import mlx.core as mx
import numpy as np

from polyarray import Backend, BackendError
from polyarray.backend import Array, FlatFunction, ForeignCall, Options, Pullback
from polyarray_mlx._arrays import aliases, from_host, is_inexact, to_host
from polyarray_mlx._indices import checked
from polyarray_mlx._syntax import differentiated, is_differentiated, lend
from polyarray_mlx._tracing import NeedsValues, is_traced, is_transforming, keeping_history, read

_is_exposed: ContextVar[bool | None] = ContextVar("polyarray_mlx_exposed", default=None)
"""Inside a gradient, whether a further one would clear its marks."""
_kept: ContextVar[list[Any] | None] = ContextVar("polyarray_mlx_kept", default=None)
"""The functions that the backward passes of the outermost gradient may call."""


def _briefly(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A graph holds its functions until it is computed, and so would keep their Variables alive."""
    if (kept := _kept.get()) is None:
        return fn
    kept.append(fn)
    index = len(kept) - 1
    return lambda *arguments: kept[index](*arguments)


class _Nested(BaseException):
    """Has a gradient start again, with the history kept. No handler on the way may take it."""


def _guarded(fn: FlatFunction, arrays: list[Array]) -> list[Array]:
    """Run a function whose gradient is wanted, so that it may take gradients and read values."""

    def attempt(is_exposed: bool) -> list[Array]:
        token = _is_exposed.set(is_exposed)
        try:
            return lend(fn, arrays)
        finally:
            _is_exposed.reset(token)

    if _is_exposed.get() is not None:
        return attempt(False)
    try:
        return attempt(True)
    except _Nested:
        return keeping_history(lambda: attempt(False))


def _differentiate(
    fn: FlatFunction, arrays: list[Array], wanted: list[int], cotangents: list[Array | None] | None
) -> tuple[list[Array], list[Array]]:
    """Give the outputs and gradients. With `cotangents=None`, the first output is a loss."""
    if _is_exposed.get():
        raise _Nested
    outputs: list[Array] = []

    # Given several outputs, `mx.vjp` mixes their cotangents up if one is stopped or repeated.
    def weighted(*chosen: Array) -> Array:
        given = dict(zip(wanted, chosen))
        token = differentiated.set((*differentiated.get(), *chosen))
        try:
            outputs[:] = _guarded(fn, [given.get(i, array) for i, array in enumerate(arrays)])
        finally:
            differentiated.reset(token)
        if cotangents is None:
            return outputs[0]
        pairs = [(y, c) for y, c in zip(outputs, cotangents) if c is not None and is_inexact(y)]
        return sum((mx.sum(mx.real(y * mx.conj(c))) for y, c in pairs), mx.array(0.0))

    if not wanted:
        return lend(fn, arrays), []
    argnums = tuple(range(len(wanted)))

    def both() -> list[Array]:
        found = mx.grad(weighted, argnums)(*[arrays[i] for i in wanted])
        return [*(found if len(wanted) > 1 else [found]), *outputs]

    # Under one of MLX's own transforms, a backward pass may yet follow this one.
    kept: list[Any] = []
    token = _kept.set(_kept.get() if is_transforming() else kept)
    try:
        gradients = checked(both, arrays)
    finally:
        _kept.reset(token)
        kept.clear()
    return outputs, aliases([g.astype(arrays[i].dtype) for i, g in zip(wanted, gradients)])


def vjp(fn: FlatFunction, arrays: list[Array], wanted: list[int]) -> tuple[list[Array], Pullback]:
    """MLX keeps no pullback, so each call of this one runs the function again."""
    arrays, key = aliases(arrays), mx.random.state[0]
    outputs = _differentiate(fn, arrays, wanted, [])[0]
    has_drawn = mx.random.state[0] is not key

    def pull(cotangents: list[Array | None]) -> list[Array]:
        again, gradients = _differentiate(fn, arrays, wanted, cotangents)
        if has_drawn or len(again) != len(outputs) or not all(map(_may_be_equal, outputs, again)):
            raise BackendError(
                "on mlx a pullback runs the function again, and this one gave another result; "
                "pass all that changes as arguments, and draw with polyarray.random"
            )
        return gradients

    return aliases(outputs), pull


def _may_be_equal(first: Array, second: Array) -> bool:
    is_equal = mx.array_equal(first, second, equal_nan=True)
    return is_traced(is_equal) or bool(read(is_equal.item, "pa.vjp"))


def _with_gradient(fn: FlatFunction, pull: Callable[..., Any], arrays: list[Array]) -> list[Array]:
    """Give `fn(arrays)`, whose gradients are `pull(arrays, cotangents)`."""

    def by_rows(*_: Any) -> None:
        raise NeedsValues("a custom gradient")  # `mx.vmap` would drop it.

    operation = mx.custom_function(_briefly(fn))
    operation.vmap(by_rows)
    operation.vjp(_briefly(lambda own, cotangents, _: pull(list(own), list(cotangents))))
    return aliases(operation(arrays))


def sealed(
    arrays: list[Array], sources: list[Array], refusal: Callable[[], Exception]
) -> list[Array]:
    """Give `arrays` back, so that a gradient for them, or for their `sources`, is refused."""

    def refuse(*_: Any) -> None:
        raise refusal()

    return _with_gradient(lambda own: own[: len(arrays)], refuse, [*arrays, *sources])


def call_foreign(call: ForeignCall, arrays: list[Array]) -> list[Array]:
    def values(traced: list[Array]) -> list[Array]:
        return [from_host(to_host(array, "pa.bridge")) for array in traced]

    if not is_transforming():
        return call.run(arrays)
    inputs = values(arrays)
    if any(map(is_traced, inputs)):  # Only a gradient of a gradient marks a new array.
        raise call.refuse()
    outputs = call.run(inputs)

    def pull(own: list[Array], cotangents: list[Array]) -> Any:
        hosts = [np.array(to_host(x)) for x in [*inputs, *outputs, *values(cotangents)]]
        gradients = [from_host(np.asarray(g)) for g in call.host_pullback()(hosts)]
        return sealed(gradients, own + cotangents, call.refuse)

    return _with_gradient(lambda _: outputs, pull, arrays)


class MlxDerivatives(Backend):
    def is_differentiated(self, array: Array) -> bool:
        return is_differentiated(array)

    def stop_gradient(
        self, arrays: list[Array], refusal: Callable[[], Exception] | None
    ) -> list[Array]:
        return sealed(arrays, [], refusal) if refusal else aliases([*map(mx.stop_gradient, arrays)])

    def vjp(
        self, fn: FlatFunction, arrays: list[Array], wanted: list[int], options: Options
    ) -> tuple[list[Array], Pullback]:
        if not options.is_loss:
            return vjp(options.repeatable(fn), arrays, wanted)
        outputs, gradients = _differentiate(fn, arrays, wanted, None)
        return outputs, lambda _: gradients

    def custom_gradient(
        self, fn: FlatFunction, pull: Callable[..., list[Array]] | None, arrays: list[Array]
    ) -> list[Array]:
        if pull is None:
            return self._remat(fn, arrays)
        wanted = [i for i, array in enumerate(arrays) if is_inexact(array)]

        def backward(own: list[Array], cotangents: list[Array]) -> list[Array]:
            given = [c if is_inexact(c) else None for c in cotangents]
            found = dict(zip(wanted, lend(lambda lent: pull(lent, given, wanted, vjp), own)))
            return [found.get(i, mx.zeros_like(array)) for i, array in enumerate(own)]

        run = functools.partial(lend, fn)
        return _with_gradient(run, backward, arrays) if is_transforming() else run(arrays)

    def _remat(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        # MLX gives an unused output a cotangent of zeros, which makes NaN of an infinite slope.
        outputs = lend(fn, arrays)
        is_worthwhile = len(outputs) == 1 and is_transforming()
        again = mx.checkpoint(_briefly(functools.partial(lend, fn)))
        return aliases(again(arrays)) if is_worthwhile else outputs
