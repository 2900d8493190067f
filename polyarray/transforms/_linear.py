"""Products with a function's Jacobian, and the Jacobian itself. All come from the backend's vjp."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from polyarray._errors import BackendError, ConversionError, NestError, format_path, located
from polyarray._tree import align, engine, mismatch
from polyarray.backend import (
    Array,
    Backend,
    Options,
    cast,
    category,
    dtype_of,
    is_inexact,
    numeric_owner,
    place_with,
)
from polyarray.nest import map as map_nest
from polyarray.state import Variable
from polyarray.transforms._binding import Binder, Call
from polyarray.transforms._bodies import same_shape
from polyarray.transforms._flat import FlatCall, Frame
from polyarray.transforms._repeating import repeatable
from polyarray.transforms._sources import Argnums, zero_if_number, zeros_like
from polyarray.transforms._transients import without_gradients
from polyarray.transforms._watching import watched
from polyarray.transforms._wrapping import check_callable, standing_for

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Linearized:
    """One call of a function, and its pullback."""

    def __init__(self, fn: Callable[..., Any], call: Call, chosen: Argnums) -> None:
        check_callable(fn)
        self.call, self.sources, backend = call, chosen.sources(call), call.backend
        flat = FlatCall(fn, call.frame(), backend, carries=True)
        options = self.sources.options._replace(
            repeatable=lambda own: repeatable(own, call.table(), backend)
        )
        run = watched(flat, call, self.sources.wanted)
        outputs, self._pull = backend.vjp(run, call.arrays, self.sources.wanted, options)
        self.outputs, self._count = flat.settled(outputs, call.tree), len(outputs)
        self.sources.check_not_empty()
        self.frame, dtypes = flat.output, [backend.numpy_dtype(y.dtype) for y in self.outputs]
        self.floating = [index for index, dtype in enumerate(dtypes) if is_inexact(dtype)]

    def pull(self, indices: list[int], cotangents: Sequence[Array | None]) -> list[Array]:
        given = dict(zip(indices, cotangents))
        return self._pull([given.get(index) for index in range(self._count)])


def _of_all(fn: Callable[..., Any], args: tuple[Any, ...]) -> _Linearized:
    return _Linearized(fn, Binder(fn)(args, {}), Argnums(range(len(args) or 1)))


def vjp(fn: Callable[..., _Result], *args: Any) -> tuple[_Result, Callable[[Any], tuple[Any, ...]]]:
    """Give `fn(*args)`, and a function from cotangents to a gradient for each argument.

    The cotangents are a nest like the result. `None` in it stands for zeros.

    >>> result, pullback = pa.vjp(lambda x, y: x * y, torch.tensor(2.0), torch.tensor(3.0))
    >>> result, pullback(1.0)
    (tensor(6.), (tensor(3.), tensor(2.)))
    """
    at = _of_all(fn, args)

    def pullback(cotangents: Any) -> tuple[Any, ...]:
        names = "the result", "the cotangents"
        given = _like(at.frame, at.outputs, at.floating, cotangents, names, at.call.backend)
        return at.sources.fill(at.call, at.pull(at.floating, given), zeros_like)

    return at.frame.fill(at.outputs), pullback


def jvp(
    fn: Callable[..., _Result], args: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[_Result, _Result]:
    """Give `fn(*args)`, and how fast it changes as the arguments move along `tangents`.

    The tangents are a tuple of nests like the arguments. `None` in it stands for zeros.

    >>> pa.jvp(lambda x: x**2, (torch.tensor(3.0),), (0.5,))
    (tensor(9.), tensor(3.))
    """
    for name, value in (("args", args), ("tangents", tangents)):
        if not isinstance(value, (tuple, list)):
            raise NestError(f"{name} must be a tuple, as in (x,), found {type(value).__name__}")
    at = _of_all(fn, tuple(args))
    call, backend, tree = at.call, at.call.backend, {"args": tuple(tangents), "kwargs": {}}
    names, tree = ("args", "tangents"), without_gradients(tree, call.tree)
    given = _like(call.frame(), call.arrays, at.sources.wanted, tree, names, backend)
    results = [zeros_like(output, backend) for output in at.outputs]
    moving = [index for index, tangent in enumerate(given) if tangent is not None]

    def pulled(cotangents: list[Array]) -> list[Array]:
        gradients = at.pull(at.floating, cotangents)
        return [gradients[index] for index in moving]

    if at.floating and moving:
        # The pullback is linear, so its own pullback, at any point, is the Jacobian.
        seeds, every = [results[index] for index in at.floating], list(range(len(at.floating)))
        _, push = backend.vjp(pulled, seeds, every, Options())
        for index, tangent in zip(at.floating, push([given[i] for i in moving])):
            results[index] = tangent
    still = at.frame._replace(statics=list(map(zero_if_number, at.frame.statics)))
    return at.frame.fill(at.outputs), still.fill(results)


def jacobian(
    fn: Callable[_Arguments, Any], *, argnums: int | Sequence[int] = 0
) -> Callable[_Arguments, Any]:
    """Make a function that gives every derivative of `fn`'s result for an argument.

    Each array of the result becomes a nest like the argument, with shapes `result + argument`.
    So the Jacobian of a Jacobian is a Hessian. `argnums` is as for `grad`.

    >>> pa.jacobian(lambda x: x**2)(torch.tensor([1.0, 3.0]))
    tensor([[2., 0.],
            [0., 6.]])
    """
    bind, chosen = Binder(fn), Argnums(argnums)

    @standing_for(fn)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        at = _Linearized(fn, bind(args, kwargs), chosen)
        blocks = [chosen.shaped(_block(at, index)) for index in range(len(at.outputs))]
        still = at.frame._replace(statics=list(map(zero_if_number, at.frame.statics)))
        if all(numeric_owner(block) for block in blocks):
            return still.fill(blocks)
        # A Variable can hold only an array, so a nest takes its place.
        spots = map_nest(_unheld, still.fill(at.outputs), is_leaf=_is_variable)
        by_output = dict(zip(map(id, at.outputs), blocks))
        return map_nest(lambda leaf: by_output.get(id(leaf), leaf), spots)

    return differentiated


def _is_variable(part: Any) -> bool:
    return isinstance(part, Variable)


def _unheld(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, Variable) else leaf


def _block(at: _Linearized, index: int) -> tuple[Any, ...]:
    """Give the derivatives of one output, for each argument."""
    backend, output = at.call.backend, at.outputs[index]
    xp, shape, dtype = backend.xp, backend.shape(output), dtype_of(output, backend)
    shapes = [backend.shape(x) for x in [output, *at.call.arrays]]
    if category(dtype) == "complex" or any(x is None or None in x for x in shapes):
        fault = "is complex" if category(dtype) == "complex" else "needs sizes that aren't known"
        raise BackendError(
            f"at {format_path(('result', *at.frame.path(index)))}: the Jacobian {fault}; "
            "use pa.vjp or pa.jvp"
        )
    assert shape is not None

    def zeros(array: Array, _: Backend) -> Array:
        return place_with(xp.zeros((*shape, *array.shape), dtype=array.dtype), backend, array)

    size = math.prod(shape)
    if index not in at.floating or not at.sources.wanted or (isinstance(size, int) and not size):
        return at.sources.fill(at.call, [], zeros)
    if not shape:
        return at.sources.fill(at.call, at.pull([index], [xp.ones_like(output)]), zeros)
    basis = place_with(
        xp.reshape(xp.eye(size, dtype=output.dtype), (size, *shape)), backend, output
    )
    rows = backend.vmap(lambda own: at.pull([index], own), [basis], [0], Options())
    return at.sources.fill(at.call, [xp.reshape(x, (*shape, *x.shape[1:])) for x in rows], zeros)


def _like(
    frame: Frame,
    arrays: list[Array],
    indices: list[int],
    tree: Any,
    names: tuple[str, str],
    backend: Backend,
) -> list[Array | None]:
    """Give the leaves of `tree` that stand for some of a frame's arrays, in their dtypes."""
    found, node = engine().flatten(tree, None)
    leaves, differences = align(frame.node, node, found, none_fills=True)
    if differences:
        raise mismatch(differences[0], *names)
    results: list[Array | None] = []
    for index in indices:
        leaf, own = leaves[frame.places[index]], arrays[index]
        try:
            given = None if leaf is None else cast(leaf, dtype_of(own, backend), backend)
            if given is not None and not same_shape(backend.shape(given), backend.shape(own)):
                raise NestError(
                    f"the shape is {backend.shape(given)} in {names[1]}, "
                    f"but {backend.shape(own)} in {names[0]}"
                )
        except (ConversionError, NestError) as error:
            raise located(error, frame.path(index)) from None
        results.append(None if given is None else place_with(given, backend, own))
    return results
