"""jit, vjp and trace for functions of flat lists of tensors."""

import functools
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from polyarray.backend import Array, FlatFunction, Pullback, is_made_up
from polyarray_tf import _private
from polyarray_tf._distributed import has_collective
from polyarray_tf._kinds import PlainVariable
from polyarray_tf._reading import refusing_reads
from polyarray_tf._syntax import mended
from polyarray_tf.xp._recording import inside, is_rewritten, may_be_recorded

customized: ContextVar[list[None] | None] = ContextVar("polyarray_tf_customized", default=None)
"""Inside a `vmap`, gains an item for each custom gradient."""
_HANDLE = tf.TensorSpec((), tf.resource)


def tensors(arrays: list[Array]) -> list[Array]:
    """Read variables, so that a function can't write to them and isn't traced again for them."""
    return [x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x) for x in arrays]


def concrete_function(fn: FlatFunction, specs: list[Any], fuses: bool = False) -> Any:
    # AutoGraph would let Python branch on a traced value here, and in no other framework.
    own = mended(fn)
    function = tf.function(lambda *xs: own(list(xs)), autograph=False, jit_compile=fuses or None)
    concrete = function.get_concrete_function(*specs)
    # XLA can't call out to the other processes.
    return concrete_function(fn, specs) if fuses and has_collective(concrete.graph) else concrete


def trace(fn: FlatFunction, specs: list[Any], fuses: bool = False) -> FlatFunction:
    concrete = concrete_function(fn, specs, fuses)

    def recorded(arrays: list[Array]) -> list[Array]:
        return _private.call(concrete, tensors(arrays), concrete.captured_inputs)

    @functools.cache
    def direct(are_variables: tuple[bool, ...]) -> FlatFunction:
        """Give a graph that reads the variables itself, which takes a tenth of the time."""

        def reading(inputs: list[Array]) -> list[Array]:
            return recorded(list(map(_read, inputs, specs)))

        handles = [_HANDLE if is_one else spec for is_one, spec in zip(are_variables, specs)]
        graph = concrete_function(reading, handles) if any(are_variables) else concrete
        return _private.unrecorded_call(graph)

    def run(arrays: list[Array]) -> list[Array]:
        if is_rewritten():  # TensorFlow also mixes up the sizes of maps around and in a call.
            return fn(tensors(arrays))
        if is_made_up() and tf.executing_eagerly():
            return blanks(fn, arrays)
        if may_be_recorded():
            return recorded(arrays)
        are_variables = tuple([type(x) is PlainVariable for x in arrays])
        inputs = [x.handle if is_one else x for is_one, x in zip(are_variables, arrays)]
        return direct(are_variables)(tensors(inputs))

    return run


def blanks(fn: FlatFunction, arrays: list[Array]) -> list[Array]:
    """Give zeros like the results. On a made-up row, a loop in the graph might never end."""
    graph = concrete_function(fn, [tf.TensorSpec(x.shape, x.dtype) for x in arrays])
    return [tf.zeros([n or 0 for n in y.shape], y.dtype) for y in graph.structured_outputs]


def _read(array: Array, spec: Any) -> Array:
    if array.dtype != tf.resource:
        return array
    value = tf.raw_ops.ReadVariableOp(resource=array, dtype=spec.dtype)
    value.set_shape(spec.shape)
    return value


def jit(fn: FlatFunction, fuses: bool) -> FlatFunction:
    traced: list[FlatFunction] = []

    def run(arrays: list[Array]) -> list[Array]:
        if tf.config.functions_run_eagerly():
            return fn(tensors(arrays))
        if not traced:
            traced.append(trace(fn, [tf.TensorSpec(x.shape, x.dtype) for x in arrays], fuses))
        return traced[0](arrays)

    return run


def vjp(
    fn: FlatFunction, arrays: list[Array], wanted: list[int], reused: bool = True
) -> tuple[list[Array], Pullback]:
    arrays = tensors(arrays)
    # A tape follows tensors, so one that is passed twice, or closed over, would add up gradients.
    for i in wanted:
        arrays[i] = tf.identity(arrays[i])
    sources = [arrays[i] for i in wanted]
    with tf.GradientTape(persistent=reused, watch_accessed_variables=False) as tape, inside("vjp"):
        tape.watch(sources)
        with refusing_reads(sources):
            outputs = mended(fn)(arrays)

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
