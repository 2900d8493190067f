"""Functions whose gradient is written by hand, or computed by running them again."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from polyarray._errors import BackendError, NestError, format_path
from polyarray._tree import is_model, paths
from polyarray.backend import Array, impure, is_traced
from polyarray.transforms._binding import Binder, Call
from polyarray.transforms._effects import call_pure
from polyarray.transforms._flat import FlatCall, separate
from polyarray.transforms._linear import _like
from polyarray.transforms._repeating import Snapshot
from polyarray.transforms._sources import zeros_like
from polyarray.transforms._traces import as_every_run
from polyarray.transforms._transients import without_gradients
from polyarray.transforms._wrapping import bound_module, standing_for

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_RUNS = 4


class _Closed:
    """A flat function of a call's arrays, and then of those that the function closes over."""

    def __init__(self, fn: Callable[..., Any], call: Call, carries: bool) -> None:
        self.call, self.table = call, call.table()
        self.flat = FlatCall(fn, call.frame(), call.backend, carries)
        self.snapshot = Snapshot(self.table, call.backend)
        self.count, self.arrays = len(call.arrays), call.arrays + self.snapshot.arrays

    def __call__(self, arrays: list[Array]) -> list[Array]:
        with self.snapshot.restored(arrays[self.count :]):
            return self.flat(arrays[: self.count])


def _run(
    fn: Callable[..., Any], call: Call, run: Callable[[_Closed], list[Array]], carries: bool = False
) -> Any:
    """Run a call, and do it over if that makes state, or shows some that the code doesn't."""
    reach = call.layout.reach
    for _ in range(_MOST_RUNS):
        closed = _Closed(fn, call, carries)
        with as_every_run(closed.table):
            outputs = run(closed)
        loans = closed.snapshot.loans
        if (loans and reach.walker.learn(loans[0], closed.table)) or not closed.table.holds():
            wider = Snapshot(reach.walk(call.node, call.leaves), call.backend)
            if len(wider.arrays) > len(closed.snapshot.arrays):
                continue
        return closed.flat.output.fill(closed.flat.settled(outputs, call.tree))
    raise impure("makes new arrays at each call, and keeps them")


def remat(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function that keeps only its inputs for the gradient, and computes the rest again.

    Args:
        fn: A pure function. A Module, a method of one, or a torch or Keras model is an argument.

    >>> pa.grad(pa.remat(lambda x: x.sin().exp()))(torch.tensor(0.0))
    tensor(1.)
    """
    # A Keras layer that isn't built yet has to make its weights in itself, not in a copy.
    if is_model(fn) and getattr(fn, "built", True):
        return functools.partial(remat(operator.call), fn)
    module, function = bound_module(fn)
    if module is not None:
        return types.MethodType(remat(function), module)
    bind = Binder(fn)

    def run(closed: _Closed) -> list[Array]:
        backend = closed.call.backend
        if closed.snapshot.fixed or not closed.arrays:
            return closed.flat(closed.call.arrays)
        return backend.custom_gradient(closed, None, closed.arrays)

    @standing_for(fn)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        call = bind(args, kwargs)
        return _run(fn, call, run, True) if call.backend._offers("vjp") else fn(*args, **kwargs)

    return recomputed


def custom_gradient(
    fn: Callable[_Arguments, tuple[_Result, Callable[[Any], Any]]],
) -> Callable[_Arguments, _Result]:
    """Make a function with a gradient of your own, under every transform and framework.

    Args:
        fn: A pure function that returns `(result, pullback)`. The pullback takes cotangents like
            the result, and gives a tuple with a gradient, or `None`, for each positional argument.
            Keyword arguments, and what `fn` closes over, get their usual gradients.

    >>> @pa.custom_gradient
    ... def rounded(x):
    ...     return pa.array_namespace(x).round(x), lambda cotangent: (cotangent,)
    >>> pa.value_and_grad(rounded)(torch.tensor(0.7))
    (tensor(1.), tensor(1.))
    """

    def both(*args: Any, **kwargs: Any) -> Any:
        pair: Any = fn(*args, **kwargs)
        if not (isinstance(pair, (tuple, list)) and len(pair) == 2 and callable(pair[1])):
            raise BackendError(
                "under custom_gradient, the function must return (result, pullback), "
                f"found {type(pair).__name__}"
            )
        return pair

    def result_of(*args: Any, **kwargs: Any) -> Any:
        return both(*args, **kwargs)[0]

    def run(closed: _Closed) -> list[Array]:
        backend = closed.call.backend
        for slot in closed.snapshot.fixed:
            if is_traced(slot.value) or getattr(slot.value, "requires_grad", False):
                raise BackendError(
                    f"at {format_path(slot.path)}: custom_gradient can't follow this array, which "
                    "the function closes over; pass it as an argument"
                )
        return backend.custom_gradient(closed, _Pull(both, closed), closed.arrays)

    bind = Binder(fn)

    @standing_for(fn)
    def customized(*args: Any, **kwargs: Any) -> Any:
        call = bind(args, kwargs)
        return (
            _run(result_of, call, run)
            if call.backend._offers("vjp")
            else result_of(*args, **kwargs)
        )

    return customized


class _Pull:
    """Runs the function again for its pullback, which so belongs to the present transforms."""

    def __init__(self, both: Callable[..., Any], closed: _Closed) -> None:
        self._both, self._closed = both, closed
        call, found = closed.call, paths(closed.call.node)
        self._own = {i for i, place in enumerate(call.layout.places) if found[place][0] == "args"}
        self._positions = len(call.tree["args"])

    def __call__(
        self, arrays: list[Array], cotangents: list[Any], wanted: list[int], vjp: Any
    ) -> list[Array]:
        own = [index for index in wanted if index in self._own]
        others = [index for index in wanted if index not in self._own]
        found = dict(zip(own, self._by_hand(arrays, cotangents, own))) if own else {}
        if others:
            found.update(zip(others, vjp(self._closed, arrays, others)[1](cotangents)))
        return [found[index] for index in wanted]

    def _by_hand(self, arrays: list[Array], cotangents: list[Any], own: list[int]) -> list[Array]:
        closed, backend = self._closed, self._closed.call.backend

        def pull(*args: Any, **kwargs: Any) -> Any:
            result, pullback = self._both(*args, **kwargs)
            outputs = separate(result, backend)[1]
            given = [
                zeros_like(y, backend) if c is None else c for y, c in zip(outputs, cotangents)
            ]
            return pullback(closed.flat.output.fill(given))

        frame = closed.flat.frame
        with closed.snapshot.restored(arrays[closed.count :]):
            gradients = call_pure(pull, frame.lend(arrays[: closed.count], backend), backend)
        if not isinstance(gradients, (tuple, list)) or len(gradients) != self._positions:
            found = len(gradients) if isinstance(gradients, (tuple, list)) else "no tuple"
            raise NestError(
                f"expected the pullback to give a tuple of {self._positions}, with a gradient or "
                f"None for each positional argument, found {found}; write one as (gradient,)"
            )
        tree = without_gradients({"args": tuple(gradients), "kwargs": None}, closed.call.tree)
        aligned = _like(frame, arrays, own, tree, ("the arguments", "the gradients"), backend)
        return [zeros_like(arrays[i], backend) if g is None else g for i, g in zip(own, aligned)]
