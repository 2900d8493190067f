"""Has an array's operators give what `xp` gives, while one of our transforms runs.

MLX has no hook for them. So the function is lent its arrays in a subclass, which `xp`, the kernels
and its own methods hand on. MLX's class stays as it is, and so do the results of MLX's functions.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import mlx.core as mx
import numpy as np

from polyarray import BackendError
from polyarray.backend import CUTS_A_GRADIENT, Array, FlatFunction
from polyarray_mlx._arrays import alias, aliases, is_inexact, lending, lent_class
from polyarray_mlx._graphs import passes_a_gradient
from polyarray_mlx._namespace import namespace as xp
from polyarray_mlx._rows import getitem, setitem

differentiated: ContextVar[tuple[Array, ...]] = ContextVar("polyarray_mlx_sources", default=())
"""The arrays whose gradients are being taken."""
_OPERANDS = (mx.array, np.ndarray, int, float, complex)
_ARITHMETIC = {
    **{"add": xp.add, "sub": xp.subtract, "mul": xp.multiply, "truediv": xp.divide},
    **{"floordiv": xp.floor_divide, "mod": xp.remainder, "pow": xp.pow, "matmul": xp.matmul},
    **{"and": xp.bitwise_and, "or": xp.bitwise_or, "xor": xp.bitwise_xor},
    **{"lshift": xp.bitwise_left_shift, "rshift": xp.bitwise_right_shift},
}
_COMPARISONS = {"eq": xp.equal, "ne": xp.not_equal, "lt": xp.less, "le": xp.less_equal}
_COMPARISONS |= {"gt": xp.greater, "ge": xp.greater_equal}


def _operator(fn: Callable[..., Array], order: int = 1) -> Callable[..., Any]:
    def run(x: Array, other: Any) -> Any:
        other = other.item() if isinstance(other, np.generic) else other
        return fn(*(x, other)[::order]) if isinstance(other, _OPERANDS) else NotImplemented

    return run


def is_differentiated(x: Array) -> bool:
    sources = differentiated.get()
    return bool(sources) and is_inexact(x) and passes_a_gradient([*sources], x)


def _reading(method: Callable[[Array], Any]) -> Callable[[Array], Any]:
    def run(x: Array) -> Any:
        if is_differentiated(x):
            raise BackendError(CUTS_A_GRADIENT)
        return method(x)

    return run


_METHODS = [name for name, x in vars(mx.array).items() if callable(x) and name[0] != "_"]
LentArray: Any = type(
    "LentArray",
    (mx.array,),
    {
        "__slots__": (),
        "__array_priority__": 100,  # Or a NumPy array on the left would ask for the values.
        **{
            x: lending(getattr(mx.array, x))
            for x in [*_METHODS, "__neg__", "__abs__", "__invert__"]
        },
        **{x: property(lending(getattr(mx.array, x).__get__)) for x in ("T", "mT", "real", "imag")},
        **{f"__{name}__": _operator(fn) for name, fn in (_ARITHMETIC | _COMPARISONS).items()},
        **{f"__r{name}__": _operator(fn, -1) for name, fn in _ARITHMETIC.items()},
        **{x: _reading(getattr(mx.array, x)) for x in ("__float__", "item", "tolist")},
        "__getitem__": lending(getitem),
        "__setitem__": setitem,
        "__iter__": lambda x: map(alias, mx.array.__iter__(x)),
        "astype": xp.astype,
    },
)


def lend(fn: FlatFunction, arrays: list[Array]) -> list[Array]:
    """Call a transformed function, so that no write of its own reaches the caller's arrays."""
    token = lent_class.set(LentArray)
    try:
        outputs = fn(aliases(arrays))
    finally:
        lent_class.reset(token)
    return aliases(outputs)
