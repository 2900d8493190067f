"""The activation that a sigmoid gates."""

from polyarray.backend import Array
from polyarray.ops._dispatch import is_half
from polyarray.ops._elementwise import sigmoid
from polyarray.ops._operands import FLOATS, operand

_VANISHED = -800.0
"""Where the sigmoid is zero even in float64."""


def silu(x: Array) -> Array:
    """Compute `x * sigmoid(x)`, which is also called swish.

    >>> pa.ops.silu(np.array([-np.inf, 0.0, 1.0])).round(4)
    array([-0.    ,  0.    ,  0.7311])
    """
    backend, x = operand("silu", FLOATS, x)
    xp = backend.xp
    if is_half(backend, x.dtype):
        return xp.astype(silu(xp.astype(x, xp.float32)), x.dtype)
    return xp.multiply(xp.clip(x, min=_VANISHED), sigmoid(x))
