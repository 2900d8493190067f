"""What all optimizers share: finding the parameters, and keeping state for each."""

import functools
import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

import polyarray as pa
from polyarray import nest
from polyarray._inputs import (
    arrays,
    cast,
    device_of,
    format_path,
    held,
    is_array,
    is_complex,
    is_variable,
    number,
    paired,
    shown,
    wide,
)
from polyarray.backend import Array
from polyarray.optim._trees import compiled

_Tree = TypeVar("_Tree")

Step = Callable[[str, Array, Array, Any], tuple[Array, Any]]


class Optimizer(pa.Module):
    """The base of optimizers. A subclass defines `rule`, and `start` if it keeps state.

    Args:
        params: Any nest or Module. The optimizer keeps no hold on it.
        lr: A number, a scalar array, or a function of the count of updates made.

    >>> class Sign(optim.Optimizer):
    ...     def rule(self, xp, lr, count):
    ...         return lambda name, weight, gradient, state: (weight - lr * xp.sign(gradient), state)
    >>> weights = np.float32([1, 1])
    >>> Sign(weights, 0.5).update(weights, np.float32([3, -4]))[0]
    array([0.5, 1.5], dtype=float32)
    """

    count: pa.Variable
    """How many updates have been made."""
    state: dict[str, Any]
    """What `start` and `rule` gave, by the name of each leaf. One that never trained has `None`."""

    def __init__(self, params: Any, lr: Any) -> None:
        leaves, chosen = named(params), nest.leaves(pa.is_trainable(params))
        if not any(chosen):
            raise pa.NestError(
                "at params: expected something to train, found no trainable Variable and no "
                "floating array outside a Module; hold each parameter in a pa.variable"
            )
        xp, *found = arrays(**{name: x for (name, x), on in zip(leaves.items(), chosen) if on})
        weights = dict(zip([name for name, on in zip(leaves, chosen) if on], found))
        self.count = held(xp.zeros((), dtype=xp.int32, device=device_of(found[0])), False)
        self.is_double = any(_real(xp, x).dtype == xp.float64 for x in found)
        self.lr = lr
        self.state = dict.fromkeys(leaves)
        self.shapes = {name: shown(x.shape) for name, x in weights.items()}
        self.masters: dict[str, Any] = {}
        self.missed: dict[str, pa.Variable] = {}
        for name, weight in weights.items():
            self.state[name] = _kept(self.start(xp, wide(xp, _real(xp, weight))))
            if _is_narrow(xp, weight):
                self.masters[name] = _kept({"wide": wide(xp, weight), "rounded": weight})

    @property
    def lr(self) -> Any:
        """The schedule, or a Variable with the rate. Assigning a number traces nothing again."""
        return vars(self)["lr"]

    @lr.setter
    def lr(self, lr: Any) -> None:
        if not callable(lr):
            if isinstance(lr, np.generic) or not (is_array(lr) or is_variable(lr)):
                lr = np.float64(number("lr", lr, most=sys.float_info.max))
            xp, lr, _ = arrays(lr=lr, count=self.count)
            lr = held(cast(xp, lr, xp.float64 if self.is_double else xp.float32), False)
        vars(self)["lr"] = lr

    def start(self, xp: Any, weight: Array) -> Any:
        """Give the first state for one parameter, as a nest of arrays. By default it is empty."""
        return {}

    @abstractmethod
    def rule(self, xp: Any, lr: Array, count: Array) -> Step:
        """Give this update's `step(name, weight, gradient, state) -> (weight, state)`.

        All are real, and float32 or float64. `count` is 1 in a parameter's first update.
        """

    def update(self, params: _Tree, grads: Any) -> tuple[_Tree, Self]:
        """Give the parameters after one step against `grads`, and the optimizer for the next.

        >>> weights = {"w": np.float32([1, 2])}
        >>> weights, opt = optim.SGD(weights, 0.5).update(weights, {"w": np.float32([2, 2])})
        >>> weights, int(opt.count.value)
        ({'w': array([0., 1.], dtype=float32)}, 1)
        """
        updated: tuple[_Tree, Self] = _update(self, params, grads)
        return updated


def named(params: Any) -> dict[str, Any]:
    """Give the leaves by their paths as text, such as `layers[0].weight`."""
    return {format_path(path): leaf for path, leaf in nest.flatten_with_paths(params)}


@compiled
def _update(old: Optimizer, params: Any, grads: Any) -> tuple[Any, Optimizer]:
    xp, leaves = pa.array_namespace(old, params), named(params)
    if leaves.keys() != old.state.keys():
        name = min(leaves.keys() ^ old.state.keys())
        raise pa.NestError(
            f"at params: the optimizer was made for a nest {'without' if name in leaves else 'with'}"
            f" {name}; pass the nest that it was made for, or make a new optimizer"
        )
    gradients, new = paired(params, grads, "params", "grads"), nest.map(lambda x: x, old)
    new.count = _renewed(old.count, old.count.value + 1)

    @functools.cache
    def rule(dtype: Any, late: str | None) -> Step:
        count = new.count.value if late is None else new.count.value - new.missed[late].value
        lr = old.lr(xp.astype(old.count.value, dtype)) if callable(old.lr) else old.lr
        if not is_array(lr) and not is_variable(lr):
            lr = np.float64(number("lr", lr))
        lr = arrays(lr=lr, count=count)[1]
        if len(lr.shape) or len(count.shape):
            raise pa.NestError(
                f"at lr: expected a scalar, found shape {shown(lr.shape or count.shape)}; "
                "run a population of optimizers under pa.vmap"
            )
        return old.rule(xp, cast(xp, lr, dtype), xp.astype(count, dtype))

    chosen = nest.leaves(pa.is_trainable(params))
    for (name, weight), gradient, is_chosen in zip(leaves.items(), gradients, chosen):
        if is_chosen:
            leaves[name] = _step(xp, new, rule, name, weight, gradient)
        elif old.state[name] is not None:
            missed = old.missed[name].value if name in old.missed else old.count.value * 0
            new.missed[name] = held(missed + 1, False)
    return nest.pack_sequence_as(params, leaves.values()), new


def _step(
    xp: Any, opt: Optimizer, rule: Callable[..., Step], name: str, weight: Array, gradient: Array
) -> Array:
    """Give one parameter's next value, and put its state in an optimizer that nothing else holds."""
    if isinstance(weight, float):  # Only a compiler lifts the floats of an Object.
        _, weight, gradient = arrays(weight=weight, gradient=gradient)
    if not is_array(gradient) or tuple(gradient.shape) != tuple(weight.shape):
        found = shown(gradient.shape) if is_array(gradient) else type(gradient).__name__
        raise pa.NestError(
            f"at {name}: expected a gradient of shape {shown(weight.shape)}, found {found}"
        )
    if opt.shapes.setdefault(name, shown(weight.shape)) != shown(weight.shape):
        raise pa.NestError(
            f"at {name}: the optimizer was made for shape {opt.shapes[name]}, found "
            f"{shown(weight.shape)}; make a new optimizer, or for a population, one for each member"
        )
    value, master = wide(xp, _real(xp, weight)), opt.masters.pop(name, None)
    if master is not None and _is_narrow(xp, weight):
        # Rounding the master here would save a copy, but compilers leave such a rounding out.
        is_current = cast(xp, master["rounded"].value, weight.dtype) == weight
        value = xp.where(is_current, cast(xp, master["wide"].value, value.dtype), value)
    if opt.state[name] is None:
        opt.state[name] = _kept(opt.start(xp, value))
        opt.missed[name] = held(opt.count.value - 1, False)
    state = nest.map(functools.partial(_read, xp, value), opt.state[name], is_leaf=is_variable)
    gradient = _real(xp, cast(xp, gradient, weight.dtype)) if is_complex(weight) else gradient
    step = rule(value.dtype, name if name in opt.missed else None)
    value, state = step(name, value, cast(xp, wide(xp, gradient), value.dtype), state)
    opt.state[name] = _renewed(opt.state[name], state)
    if is_complex(weight):
        parts = xp.astype(value, weight.dtype)
        return xp.add(parts[..., 0], xp.multiply(parts[..., 1], 1j))
    rounded = cast(xp, value, weight.dtype)
    if _is_narrow(xp, weight):
        both = {"wide": value, "rounded": rounded}
        opt.masters[name] = _kept(both) if master is None else _renewed(master, both)
    return rounded


def _read(xp: Any, weight: Array, state: pa.Variable) -> Array:
    """Give a piece of state in its parameter's precision, whatever it was converted to."""
    return cast(xp, state.value, weight.dtype) if "float" in state.dtype.name else state.value


def _real(xp: Any, x: Array) -> Array:
    return xp.stack([xp.real(x), xp.imag(x)], axis=-1) if is_complex(x) else x


def _is_narrow(xp: Any, x: Array) -> bool:
    return not (x.dtype == xp.float32 or x.dtype == xp.float64 or is_complex(x))


def _kept(state: Any) -> Any:
    return nest.map(lambda x: held(x, False), state)


def _renewed(variables: Any, values: Any) -> Any:
    """Give new Variables like these, with no copy."""
    return nest.map(lambda _, value: value, variables, values)
