"""Tells what may become of an operation: whether it is differentiated, or mapped."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from polyarray_tf._private import could_possibly_record, should_record_backprop

running: ContextVar[tuple[str, ...]] = ContextVar("polyarray_tf_transforms", default=())


@contextlib.contextmanager
def inside(transform: str) -> Iterator[None]:
    token = running.set((*running.get(), transform))
    try:
        yield
    finally:
        running.reset(token)


def is_rewritten() -> bool:
    """Tell whether the graph will be vectorized or exported, and so lose its custom gradients."""
    return "vmap" in running.get() or "export" in running.get()


def may_be_recorded() -> bool:
    """Tell whether a graph or a tape may take note of an operation."""
    return bool(could_possibly_record() or not tf.executing_eagerly())


def is_tracked(x: Any) -> bool:
    """Tell whether a gradient may be asked of `x`."""
    if not isinstance(x, tf.Tensor):
        return isinstance(x, tf.Variable) and may_be_recorded()
    return not tf.executing_eagerly() or bool(should_record_backprop([x]))
