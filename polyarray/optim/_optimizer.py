"""The base of optimizers, which keeps their state."""

import sys
from abc import abstractmethod
from typing import Any, Self, TypeVar

import numpy as np

import polyarray as pa
from polyarray import nest
from polyarray._inputs import (
    arrays,
    cast,
    device_of,
    held,
    is_array,
    is_variable,
    number,
    shown,
    wide,
)
from polyarray.backend import Array, is_traced
from polyarray.optim._update import Step, is_narrow, kept, named, real, update

_Tree = TypeVar("_Tree")


class Optimizer(pa.Module):
    """The base of optimizers. A subclass defines `rule`, and `start` if it keeps state.

    Args:
        params: Any nest or Module. The optimizer keeps no hold on it.
        lr: A number, a scalar array, or a function of the count of updates made.

    >>> class Sign(optim.Optimizer):
    ...     def rule(self, xp, lr, count):
    ...         return lambda name, weight, slope, state: (weight - lr * xp.sign(slope), state)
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
        for name in [name for name in weights if getattr(leaves[name], "constraint", None)]:
            raise pa.NestError(
                f"at {name}: expected a plain array, found a variable with a constraint, which an "
                "update would lose; make it a Keras layer's weight, or constrain each result"
            )
        self.count = held(xp.zeros((), dtype=xp.int32, device=device_of(found[0])), False)
        self.is_double = any(real(xp, x).dtype == xp.float64 for x in found)
        self.lr = lr
        self.state = dict.fromkeys(leaves)
        self.shapes = {name: shown(x.shape) for name, x in weights.items()}
        self.masters: dict[str, Any] = {}
        self.missed: dict[str, pa.Variable] = {}
        for name, weight in weights.items():
            self.state[name] = kept(self.start(xp, wide(xp, real(xp, weight))))
            if is_narrow(xp, weight):
                self.masters[name] = kept({"wide": wide(xp, weight), "rounded": weight})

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
        backend = pa.backend_of(self.count)
        # Where arrays are mutable, operations start one by one. A compiler gains nothing by stacks.
        may_stack = backend.mutable and not is_traced(self.count.value)
        updated: tuple[_Tree, Self] = update(self, params, grads, may_stack)
        return updated
