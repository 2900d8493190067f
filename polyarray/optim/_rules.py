"""The arithmetic of the usual optimizers."""

import math
from collections.abc import Callable
from typing import Any

import polyarray as pa
from polyarray import nest
from polyarray._inputs import format_path, is_variable, number
from polyarray.backend import Array
from polyarray.optim._optimizer import Optimizer
from polyarray.optim._update import Step, named


class SGD(Optimizer):
    """Gradient descent, with the arithmetic of `torch.optim.SGD`.

    >>> weights = np.float32([1, 2])
    >>> optim.SGD(weights, 0.25, momentum=0.9).update(weights, weights)[0]
    array([0.75, 1.5 ], dtype=float32)
    """

    _is_elementwise = True

    def __init__(
        self, params: Any, lr: Any, *, momentum: float = 0.0, nesterov: bool = False
    ) -> None:
        self.momentum, self.nesterov = number("momentum", momentum), bool(nesterov)
        if self.nesterov and not self.momentum:
            raise pa.NestError("at momentum: expected more than 0 with nesterov=True, found 0")
        super().__init__(params, lr)

    def start(self, xp: Any, weight: Array) -> Any:
        return {"velocity": xp.zeros_like(weight)} if self.momentum else {}

    def rule(self, xp: Any, lr: Array, count: Array) -> Step:
        def step(name: str, weight: Array, gradient: Array, state: Any) -> tuple[Array, Any]:
            if not state:
                return weight - lr * gradient, state
            velocity = self.momentum * state["velocity"] + gradient
            direction = gradient + self.momentum * velocity if self.nesterov else velocity
            return weight - lr * direction, {"velocity": velocity}

        return step


class Adam(Optimizer):
    """Adam, with the arithmetic of `torch.optim.Adam`.

    >>> weights = np.float32([1, 2])
    >>> optim.Adam(weights, 0.25).update(weights, np.float32([100, -0.1]))[0].round(4)
    array([0.75, 2.25], dtype=float32)
    """

    _is_elementwise = True

    def __init__(
        self, params: Any, lr: Any = 1e-3, *, betas: Any = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        self.betas, self.eps = _betas(betas), number("eps", eps)
        super().__init__(params, lr)

    def start(self, xp: Any, weight: Array) -> Any:
        return {"mean": xp.zeros_like(weight), "square": xp.zeros_like(weight)}

    def rule(self, xp: Any, lr: Array, count: Array) -> Step:
        first, second = self.betas
        root = xp.sqrt(_filled(xp, second, count))
        # A Python number would be made into an array again for each parameter.
        old, new, old_square, new_square = [
            xp.full_like(lr, x) for x in (first, 1 - first, second, 1 - second)
        ]
        rate, eps = lr * root / _filled(xp, first, count), self.eps * root

        def step(name: str, weight: Array, gradient: Array, state: Any) -> tuple[Array, Any]:
            mean = old * state["mean"] + new * gradient
            square = old_square * state["square"] + new_square * gradient * gradient
            return weight - rate * mean / (xp.sqrt(square) + eps), {"mean": mean, "square": square}

        return step


def _betas(betas: Any) -> tuple[float, ...]:
    found = tuple([number("betas", x) for x in betas]) if hasattr(betas, "__len__") else ()
    if len(found) != 2 or max(found) >= 1:
        raise pa.NestError(f"at betas: expected two numbers from 0 to below 1, found {betas!r}")
    return found


def _filled(xp: Any, beta: float, count: Array) -> Array:
    """Give `1 - beta ** count`, of which float32 would keep few digits."""
    return -xp.expm1(count * math.log(beta)) if beta else xp.ones_like(count)


class AdamW(Adam):
    """Adam with decoupled weight decay, with the arithmetic of `torch.optim.AdamW`.

    Args:
        decay_where: Takes a path, which is a tuple of keys, and says whether the parameter there
            decays. A tied one does if any of its paths is chosen. By default, all do.

    >>> weights = {"weight": np.float32(1), "bias": np.float32(1)}
    >>> opt = optim.AdamW(weights, 0.5, weight_decay=1, decay_where=lambda path: "bias" not in path)
    >>> nest.map(float, opt.update(weights, nest.map(np.zeros_like, weights))[0])
    {'weight': 0.5, 'bias': 1.0}
    """

    _is_elementwise = True

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        *,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        decay_where: Callable[[tuple[Any, ...]], object] | None = None,
    ) -> None:
        self.weight_decay = number("weight_decay", weight_decay)
        self.undecayed = frozenset() if decay_where is None else _passed_over(params, decay_where)
        super().__init__(params, lr, betas=betas, eps=eps)

    def rule(self, xp: Any, lr: Array, count: Array) -> Step:
        adam, kept = super().rule(xp, lr, count), 1 - lr * self.weight_decay
        return lambda name, weight, *rest: adam(
            name, weight if name in self.undecayed else weight * kept, *rest
        )


def _passed_over(params: Any, where: Any) -> frozenset[str]:
    if not callable(where):
        raise pa.NestError(
            f"at decay_where: expected a function of a path, found {type(where).__name__}; "
            "write one such as lambda path: path[-1] == 'weight'"
        )
    places = nest.flatten_with_paths(params, is_leaf=is_variable)
    first = {id(part): path for path, part in reversed(places)}
    chosen = {first[id(x)] if is_variable(x) else path for path, x in places if where(path)}
    if not chosen:
        examples = ", ".join([repr(path) for path, _ in places[:3]])
        raise pa.NestError(f"decay_where is true for no leaf; their paths are such as {examples}")
    return frozenset(named(params)) - set(map(format_path, chosen))


class RMSprop(Optimizer):
    """RMSprop, with the arithmetic of `torch.optim.RMSprop`: `eps` is outside the square root.

    >>> weights = np.float32([1, 2])
    >>> optim.RMSprop(weights).update(weights, weights)[0].round(4)
    array([0.9, 1.9], dtype=float32)
    """

    _is_elementwise = True

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        self.alpha, self.eps = number("alpha", alpha, most=1), number("eps", eps)
        self.momentum, self.centered = number("momentum", momentum), bool(centered)
        super().__init__(params, lr)

    def start(self, xp: Any, weight: Array) -> Any:
        names = ["square", *["mean"] * self.centered, *["velocity"] * bool(self.momentum)]
        return {name: xp.zeros_like(weight) for name in names}

    def rule(self, xp: Any, lr: Array, count: Array) -> Step:
        alpha = self.alpha

        def step(name: str, weight: Array, gradient: Array, state: Any) -> tuple[Array, Any]:
            spread = alpha * state["square"] + (1 - alpha) * gradient * gradient
            new = {"square": spread}
            if "mean" in state:
                mean = new["mean"] = alpha * state["mean"] + (1 - alpha) * gradient
                spread = xp.maximum(spread - mean * mean, 0.0)  # Rounding can take it below zero.
            direction = gradient / (xp.sqrt(spread) + self.eps)
            if "velocity" in state:
                direction = new["velocity"] = self.momentum * state["velocity"] + direction
            return weight - lr * direction, new

        return step
