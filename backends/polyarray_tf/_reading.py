"""Refuses to give Python the values of an eager tensor whose gradient that would cut.

An eager tensor can have no subclass. So each one that a differentiated function makes gets a check
of its own; TensorFlow's classes stay as they are.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from polyarray import BackendError
from polyarray.backend import CUTS_A_GRADIENT, Array
from polyarray_tf._private import on_reading, seeing_operations, should_record_backprop
from polyarray_tf.xp._recording import running

_CUTTING = {"__float__", "__complex__", "__array__", "__reduce__"}
"""A truth, an integer and a text have no gradient to lose."""


def is_differentiated(tensor: Array) -> bool:
    """Tell whether an eager tensor depends on an argument of a running `vjp`."""
    return "vjp" in running.get() and bool(should_record_backprop([tensor]))


@contextlib.contextmanager
def refusing_reads(sources: list[Array]) -> Iterator[None]:
    if not tf.executing_eagerly():
        yield
        return
    _watch(None, sources)
    with seeing_operations(_watch):
        yield


def _watch(_: Any, tensors: list[Array]) -> None:
    if tf.executing_eagerly():
        for tensor in tensors:
            on_reading(tensor, _check)


def _check(tensor: Array) -> None:
    if not is_differentiated(tensor):
        return
    # Every method asks in the same way, so only the stack tells `float(x)` from `bool(x)`.
    method, caller = sys._getframe(2).f_code.co_name, sys._getframe(3).f_globals.get("__name__", "")
    # TensorFlow itself calls `numpy` to check an argument, or to fold it into a graph.
    if method in _CUTTING or (method == "numpy" and not caller.startswith("tensorflow.")):
        raise BackendError(CUTS_A_GRADIENT)
