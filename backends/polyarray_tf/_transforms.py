"""jit, vmap, vjp and trace for functions of flat lists of tensors."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record

from polyarray.backend import Array, FlatFunction
from polyarray_tf import xp

_running: ContextVar[tuple[str, ...]] = ContextVar("polyarray_tf_transforms", default=())


@contextlib.contextmanager
def _inside(transform: str) -> Iterator[None]:
    token = _running.set((*_running.get(), transform))
    try:
        yield
    finally:
        _running.reset(token)


def is_differentiated(tensor: Array) -> bool:
    """Tell whether an eager tensor depends on an argument of a running `vjp`."""
    return "vjp" in _running.get() and bool(record.should_record_backprop([tensor]))


def _tensors(arrays: list[Array]) -> list[Array]:
    """Read variables, so that a function can't write to them and isn't traced again for them."""
    return [tf.convert_to_tensor(x) if isinstance(x, tf.Variable) else x for x in arrays]


def trace(fn: FlatFunction, specs: list[Any]) -> FlatFunction:
    # AutoGraph would let Python branch on a traced value here, and in no other framework.
    function = tf.function(lambda *arrays: fn(list(arrays)), autograph=False)
    concrete = function.get_concrete_function(*specs)

    def run(arrays: list[Array]) -> list[Array]:
        if "vmap" in _running.get():  # TensorFlow mixes up the sizes of maps around and in a call.
            return fn(_tensors(arrays))
        # The core has already matched the arguments, which is most of the cost of a public call.
        return list(concrete._call_flat(_tensors(arrays), concrete.captured_inputs))

    return run


def jit(fn: FlatFunction) -> FlatFunction:
    traced: list[FlatFunction] = []

    def run(arrays: list[Array]) -> list[Array]:
        if not traced:
            traced.append(trace(fn, [tf.TensorSpec(x.shape, x.dtype) for x in arrays]))
        return traced[0](arrays)

    return run


def vmap(fn: FlatFunction, arrays: list[Array], axes: list[int | None]) -> list[Array]:
    arrays = _tensors(arrays)
    mapped = {i: xp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}

    def row(items: dict[int, Array]) -> list[Array]:
        with _inside("vmap"):
            outputs = fn([items.get(i, array) for i, array in enumerate(arrays)])
        return [tf.identity(output) for output in outputs]  # Brings an eager one into the graph.

    converted = tf.autograph.experimental.do_not_convert(row)
    return list(tf.vectorized_map(converted, mapped, warn=False))


def vjp(
    fn: FlatFunction, arrays: list[Array], wanted: list[int]
) -> tuple[list[Array], Callable[[list[Array | None]], list[Array]]]:
    arrays = _tensors(arrays)
    # A tape follows tensors, so one that is passed twice, or closed over, would add up gradients.
    for i in wanted:
        arrays[i] = tf.identity(arrays[i])
    sources = [arrays[i] for i in wanted]
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape, _inside("vjp"):
        tape.watch(sources)
        outputs = fn(arrays)

    def pull(cotangents: list[Array | None]) -> list[Array]:
        given = [(y, c) for y, c in zip(outputs, cotangents) if c is not None]
        gradients = [None] * len(sources)
        if given and sources:
            gradients = tape.gradient([y for y, _ in given], sources, [c for _, c in given])
        # The gradient of a gather is a tf.IndexedSlices.
        return [
            tf.zeros_like(x) if g is None else tf.convert_to_tensor(g)
            for x, g in zip(sources, gradients)
        ]

    return outputs, pull
