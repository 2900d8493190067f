"""Marks for compilers that read Python code, as torch.compile and tf.function do.

They are plain attributes, so setting them imports nothing and costs nothing at a call.
"""

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def runs_at_trace_time(fn: _Function) -> _Function:
    """Have the compiler call `fn` for real and keep its result, which must be plain data."""
    vars(fn)["_dynamo_marked_constant"] = True
    return fn


def traced_as(stand_in: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Have the compiler trace `stand_in` wherever the decorated function is called."""

    def mark(fn: _Function) -> _Function:
        vars(fn)["_torchdynamo_inline"] = stand_in
        return fn

    return mark


def keep_unconverted(members: Iterable[Any]) -> None:
    """Stop a source converter, as tf.function has, from rewriting these functions and methods.

    They hold no control flow on array values, and converting them takes seconds.
    """
    for member in members:
        if isinstance(member, type):
            keep_unconverted(m for m in vars(member).values() if isinstance(m, FunctionType))
        elif isinstance(member, FunctionType):
            vars(member)["autograph_info__"] = None
