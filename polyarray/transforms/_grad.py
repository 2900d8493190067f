"""Gradients with respect to a nest."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from polyarray._errors import BackendError
from polyarray._tree import engine
from polyarray.backend import Options, category, is_inexact, move, numeric_owner, owner
from polyarray.schema import format_array
from polyarray.state import refuse_out_of_reach
from polyarray.transforms._binding import Binder
from polyarray.transforms._flat import FlatCall
from polyarray.transforms._sources import Argnums, zeros_like
from polyarray.transforms._watching import watched
from polyarray.transforms._wrapping import standing_for

_Arguments = ParamSpec("_Arguments")
_Tree = TypeVar("_Tree")


def grad(
    fn: Callable[_Arguments, Any], has_aux: bool = False, *, argnums: int | Sequence[int] = 0
) -> Callable[_Arguments, Any]:
    """Make a function that gives the gradient of `fn` for an argument, in the same shape.

    It is zero for frozen Variables, integer arrays, Python numbers, and the plain arrays of a
    Module that is not an `Object`.

    Args:
        fn: A pure function that returns a real scalar.
        has_aux: Whether `fn` returns `(loss, aux)`. The result is then `(gradient, aux)`.
        argnums: The position of the argument, or a tuple of them for a tuple of gradients.

    >>> pa.grad(lambda tree: tree["x"] ** 2)({"x": torch.tensor(3.0)})
    {'x': tensor(6.)}
    """
    both = _differentiated(fn, has_aux, argnums, drops_loss=True)

    @standing_for(fn)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def value_and_grad(
    fn: Callable[_Arguments, Any], has_aux: bool = False, *, argnums: int | Sequence[int] = 0
) -> Callable[_Arguments, tuple[Any, Any]]:
    """Like `grad`, but give `(loss, gradient)`, or `((loss, aux), gradient)` with `has_aux`.

    >>> pa.value_and_grad(lambda x: x**2)(torch.tensor(3.0))
    (tensor(9.), tensor(6.))
    """
    return _differentiated(fn, has_aux, argnums, drops_loss=False)


def _differentiated(
    fn: Callable[..., Any], has_aux: bool, argnums: int | Sequence[int], drops_loss: bool
) -> Callable[..., tuple[Any, Any]]:
    def loss_first(*args: Any, **kwargs: Any) -> Any:
        result = fn(*args, **kwargs)
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise BackendError("with has_aux=True, the function must return (loss, aux)")
        _check_loss(result[0] if has_aux else result, has_aux)
        return tuple(result) if has_aux else result

    bind, chosen = Binder(fn), Argnums(argnums)

    @standing_for(fn)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = bind(args, kwargs)
        backend, sources = call.backend, chosen.sources(call)
        flat = FlatCall(loss_first, call.frame(), backend, carries=True)
        options = Options(held=sources.options.held, is_loss=True, drops_loss=drops_loss)
        run = watched(flat, call, sources.wanted)
        outputs, pullback = backend.vjp(run, call.arrays, sources.wanted, options)
        found = pullback([backend.xp.ones_like(outputs[0]), *[None] * (len(outputs) - 1)])
        sources.check_not_empty()
        outputs = flat.settled(outputs, call.tree)
        return flat.output.fill(outputs), chosen.shaped(sources.fill(call, found, zeros_like))

    return differentiated


def stop_gradient(tree: _Tree) -> _Tree:
    """Give a nest with the same values, through which no gradient flows.

    >>> pa.grad(lambda x: x * pa.stop_gradient(x))(torch.tensor(3.0))
    tensor(3.)
    """
    refuse_out_of_reach(tree)
    leaves, node = engine().flatten(tree, None)
    stopped: _Tree = engine().unflatten(node, list(map(_stopped, leaves)))
    return stopped


def _stopped(leaf: Any) -> Any:
    backend = numeric_owner(leaf)
    if backend is None:
        return leaf
    if is_inexact(backend.numpy_dtype(leaf.dtype)):
        return backend.stop_gradient([leaf], None)[0]
    # A counter would otherwise go on changing with its source, while the floats beside it don't.
    return move(leaf, backend, copy=True) if isinstance(leaf, backend.variable_types) else leaf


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
