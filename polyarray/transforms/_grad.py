"""Gradients with respect to a nest."""

from collections.abc import Callable
from typing import Any

from polyarray._errors import BackendError, format_path
from polyarray.backend import Array, Backend, _dtypes
from polyarray.backend._registry import owner
from polyarray.nest import _kinds
from polyarray.schema._dimensions import format_array
from polyarray.transforms._flat import Arguments, FlatCall, Frame, enclosures, standing_for


def grad(fn: Callable[..., Any], has_aux: bool = False) -> Callable[..., Any]:
    """Make a function that gives the gradient of `fn` for its first argument, in the same shape.

    It is zero for frozen Variables, integer arrays, and the plain arrays of a Module that is not
    an `Object`. With `has_aux`, `fn` returns `(loss, aux)` and the result is `(gradient, aux)`.

    >>> pa.grad(lambda tree: tree["x"] ** 2)({"x": torch.tensor(3.0)})
    {'x': tensor(6.)}
    """
    both = value_and_grad(fn, has_aux)

    @standing_for(fn)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def value_and_grad(fn: Callable[..., Any], has_aux: bool = False) -> Callable[..., Any]:
    """Like `grad`, but give `(loss, gradient)`, or `((loss, aux), gradient)` with `has_aux`.

    >>> pa.value_and_grad(lambda x: x**2)(torch.tensor(3.0))
    (tensor(9.), tensor(6.))
    """

    def loss_first(*args: Any, **kwargs: Any) -> Any:
        result = fn(*args, **kwargs)
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise BackendError("with has_aux=True, the function must return (loss, aux)")
        _check_loss(result[0] if has_aux else result, has_aux)
        return tuple(result) if has_aux else result

    @standing_for(fn)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not args:
            raise BackendError(
                "the gradient is for the first positional argument, but there is none"
            )
        arguments = Arguments(args, kwargs)
        backend, arrays = arguments.backend, arguments.arrays
        first, wanted = _first_argument(arguments)
        flat = FlatCall(loss_first, arguments.frame, backend)
        outputs, pullback = backend.vjp(flat, arrays, wanted)
        if not first.places:
            raise BackendError(
                "the first argument has no arrays to take a gradient for; a Python number is "
                "static, unless it is a float in a pa.Object"
            )
        seed = backend.xp.ones_like(outputs[0])
        found = dict(zip(wanted, pullback([seed, *[None] * (len(outputs) - 1)])))
        gradients = [
            found[index] if index in found else _zeros_like(arrays[index], backend)
            for index in range(len(first.places))
        ]
        return flat.output.fill(outputs), first.fill(gradients)

    return differentiated


def _check_loss(loss: Any, has_aux: bool) -> None:
    backend = owner(type(loss))
    if backend is None:
        is_pair = isinstance(loss, tuple) and not has_aux
        found = type(loss).__name__ + "; pass has_aux=True to return (loss, aux)" * is_pair
    else:
        shape, dtype = backend.shape(loss), backend.numpy_dtype(loss.dtype)
        if not shape and dtype is not None and _dtypes.kind_of(dtype) == "float":
            return
        found = format_array(dtype, shape, {}) + "; reduce it with xp.sum or xp.mean" * bool(shape)
    raise BackendError(f"the loss must be a real floating scalar array, found {found}")


def _first_argument(arguments: Arguments) -> tuple[Frame, list[int]]:
    """Give the first argument's frame, and the indices of its arrays that have a gradient."""
    for model in arguments.models:
        if model.path[:2] == ("args", 0) and any(trainable for *_, trainable in model.variables):
            raise BackendError(
                f"at {format_path(model.path)}: pa.grad can't reach the variables of a "
                f"{model.backend.name} model; freeze them, or use the framework's own autodiff"
            )
    frame = arguments.frame
    node = frame.node[4][0][4][0]
    around = enclosures(node)
    places = tuple([place for place in frame.places if place < len(around)])
    wanted = []
    for index, place in enumerate(places):
        module, facts = around[place]
        is_free = facts[1] if facts else module != _kinds.MODULE
        if is_free and _dtypes.is_inexact(
            arguments.backend.numpy_dtype(arguments.arrays[index].dtype)
        ):
            wanted.append(index)
    return Frame(node, frame.statics[: len(around)], places), wanted


def _zeros_like(array: Array, backend: Backend) -> Array:
    dtype = backend.numpy_dtype(array.dtype)
    is_number = dtype is not None and _dtypes.kind_of(dtype) is not None
    return backend.xp.zeros_like(array) if is_number else array
