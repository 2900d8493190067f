"""Gradients with respect to a nest."""

import enum
from collections.abc import Callable
from typing import Any

from polyarray._errors import BackendError, format_path
from polyarray._tree import container_of, roles
from polyarray.backend import Array, Backend, category, is_inexact, owner
from polyarray.schema import format_array
from polyarray.transforms._binding import Binder, Call
from polyarray.transforms._flat import FlatCall, Frame, frame_of
from polyarray.transforms._wrapping import standing_for


def grad(fn: Callable[..., Any], has_aux: bool = False) -> Callable[..., Any]:
    """Make a function that gives the gradient of `fn` for its first argument, in the same shape.

    It is zero for frozen Variables, integer arrays, Python numbers, and the plain arrays of a
    Module that is not an `Object`.
    With `has_aux`, `fn` returns `(loss, aux)` and the result is `(gradient, aux)`.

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

    bind = Binder()

    @standing_for(fn)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not args:
            raise BackendError(
                "the gradient is for the first positional argument, but there is none"
            )
        call = bind(args, kwargs)
        backend, arrays = call.backend, call.arrays
        first, wanted = _first_argument(call)
        flat = FlatCall(loss_first, call.frame(), backend)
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
        if not shape and dtype is not None and category(dtype) == "float":
            return
        found = format_array(dtype, shape, {}) + "; reduce it with xp.sum or xp.mean" * bool(shape)
    raise BackendError(f"the loss must be a real floating scalar array, found {found}")


def _first_argument(call: Call) -> tuple[Frame, list[int]]:
    """Give the frame of the first argument's gradient, and the indices of the arrays it is for."""
    for model in call.models():
        if model.path[:2] == ("args", 0) and any(x.trainable for x in model.variables):
            raise BackendError(
                f"at {format_path(model.path)}: pa.grad can't reach the variables of a "
                f"{model.backend.name} model; freeze them, or use the framework's own autodiff"
            )
    node = container_of(container_of(call.node).children[0]).children[0]
    around = roles(node)
    places = tuple([place for place in call.layout.places if place < len(around)])
    wanted = [
        index
        for index, place in enumerate(places)
        if around[place] not in ("module", "frozen")
        and is_inexact(call.backend.numpy_dtype(call.arrays[index].dtype))
    ]
    return frame_of(node, list(map(_zero_if_number, call.leaves[: len(around)])), places), wanted


def _zero_if_number(leaf: Any) -> Any:
    """A number is static, and must not pass for its own gradient."""
    kind = next((cls for cls in (bool, int, float, complex) if isinstance(leaf, cls)), None)
    return leaf if kind is None or isinstance(leaf, enum.Enum) else kind(0)


def _zeros_like(array: Array, backend: Backend) -> Array:
    dtype = backend.numpy_dtype(array.dtype)
    is_number = dtype is not None and category(dtype) is not None
    return backend.xp.zeros_like(array) if is_number else array
