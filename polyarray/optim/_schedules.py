"""Learning rates that change. Each is a Module, so equal ones share a trace and can be saved."""

import math
from collections.abc import Callable
from typing import Any

import polyarray as pa
from polyarray._inputs import arrays, cast, integer, is_array, number, wide
from polyarray.backend import Array


class Linear(pa.Module):
    def __init__(self, start: Any, end: Any, steps: int) -> None:
        self.start, self.end = _level("start", start), _level("end", end)
        self.steps = _steps("steps", steps, 1)

    def __call__(self, count: Any) -> Array:
        xp, count, start, end = _read(count=count, start=self.start, end=self.end)
        done = xp.clip(count / self.steps, 0.0, 1.0)
        return start * (1 - done) + end * done


class Cosine(pa.Module):
    def __init__(self, peak: Any, steps: int, warmup: int, end: Any) -> None:
        self.peak, self.end = _level("peak", peak), _level("end", end)
        self.warmup = _steps("warmup", warmup, 0)
        self.steps = _steps("steps", steps, self.warmup + 1)

    def __call__(self, count: Any) -> Array:
        xp, count, peak, end = _read(count=count, peak=self.peak, end=self.end)
        left = xp.clip((self.steps - count) / (self.steps - self.warmup), 0.0, 1.0)
        falling = end + (peak - end) * xp.square(xp.sin(left * (math.pi / 2)))
        return xp.where(count < self.warmup, peak * count / max(self.warmup, 1), falling)


def _level(name: str, value: Any) -> Any:
    return value if is_array(value) and not isinstance(value, float) else number(name, value, -1e38)


def _steps(name: str, value: Any, least: int) -> int:
    """A count of steps is often written as a float, such as `1e6`."""
    is_whole = isinstance(value, float) and value.is_integer()
    return integer(name, int(value) if is_whole else value, least)


def _read(**given: Any) -> list[Any]:
    xp, count, *levels = arrays(**given)
    count = wide(xp, count)
    return [xp, count, *[cast(xp, level, count.dtype) for level in levels]]


def linear(start: Any, end: Any, steps: int) -> Callable[[Any], Array]:
    """Make a schedule that goes straight from `start` to `end` in `steps` updates, and stays there.

    >>> optim.linear(1.0, 0.5, 2)(np.arange(4))
    array([1.  , 0.75, 0.5 , 0.5 ], dtype=float32)
    """
    return Linear(start, end, steps)


def cosine(peak: Any, steps: int, *, warmup: int = 0, end: Any = 0.0) -> Callable[[Any], Array]:
    """Make a schedule that rises from 0 to `peak`, and falls to `end` along half a cosine.

    Args:
        peak: The rate after `warmup` updates.
        steps: The count at which it reaches `end`, the warm-up included.
        warmup: For how many updates it rises, in a straight line.
        end: The rate from `steps` on.

    >>> optim.cosine(1.0, 4, warmup=2)(np.arange(6)).round(4)
    array([0. , 0.5, 1. , 0.5, 0. , 0. ], dtype=float32)
    """
    return Cosine(peak, steps, warmup, end)
