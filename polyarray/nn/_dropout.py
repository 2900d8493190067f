"""Dropout."""

from typing import Any

from polyarray import random
from polyarray._inputs import arrays, cast, is_array, is_float, number, sizes, wide
from polyarray.backend import Array


def dropout(key: Array, x: Array, rate: Any) -> Array:
    """Zero each entry with probability `rate`, and scale the rest so that the mean stays.

    Args:
        key: A key. There is no training mode: to evaluate, leave the call out or pass rate 0.
        x: The numbers.
        rate: From 0 to 1. It may be traced.

    >>> nn.dropout(pa.random.key(0), np.ones(4, np.float32), 0.5)
    array([0., 0., 2., 2.], dtype=float32)
    """
    if not is_array(rate) or isinstance(rate, float):
        rate = number("rate", rate, most=1)
    kept = random.bernoulli(key, 1 - rate, sizes(arrays(x=x)[1]))
    xp, x, kept, rate = arrays(x=x, kept=kept, rate=rate)
    values = wide(xp, x)
    scale = 1 / xp.where(rate < 1, 1 - cast(xp, rate, values.dtype), 1.0)
    return cast(xp, xp.where(kept, values, 0.0) * scale, (x if is_float(xp, x) else values).dtype)
