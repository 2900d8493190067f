"""Traces the body of a loop once, and gives the loop a gradient that calls the body again.

TensorFlow's own gradient of a loop or a branch passes lists and optionals around, which
`tf.vectorized_map` can't convert.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.framework import op_def_registry

from polyarray.backend import Array, FlatFunction
from polyarray_tf._transforms import concrete_function, tensors

unconverted = tf.autograph.experimental.do_not_convert

_HARMLESS = {
    *("Assert", "If", "While", "StatefulPartitionedCall", "PrintV2", "PyFunc"),
    *("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"),
}
"""Operations that count as stateful, but give the same when they run again."""


class Body:
    """A function of some arguments and then of `captured`, the floating tensors that it uses."""

    def __init__(self, fn: FlatFunction, shapes: list[Any], likes: list[Array]) -> None:
        specs = [tf.TensorSpec(shape, like.dtype) for shape, like in zip(shapes, likes)]
        self._graph = graph = concrete_function(lambda own: tensors(fn(own)), specs)
        self.outputs = graph.outputs[: len(graph.structured_outputs)]
        self._count, self._closure = len(specs), local(graph.captured_inputs)
        self._places = [index for index, x in enumerate(self._closure) if is_inexact(x)]
        self._variables = [x for x in graph.variables if is_inexact(x) and _may_train(x)]
        # The body reads a variable itself. The value here is only where its gradient goes.
        self.captured = [self._closure[index] for index in self._places] + tensors(self._variables)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        closure = list(self._closure)
        for index, tensor in zip(self._places, arrays[self._count :]):
            closure[index] = tensor
        with record.stop_recording():
            return list(self._graph._call_flat(arrays[: self._count], closure))

    def pull(self, arrays: list[Array], wanted: list[int], cotangents: list[Any]) -> list[Array]:
        with record.stop_recording():
            inputs = [tf.identity(array) for array in arrays]  # One tensor may be given twice.
            given = [(y, c) for y, c in zip(self(inputs), cotangents) if c is not None]
            places = inputs[: len(inputs) - len(self._variables)] + self._variables
            ends, seeds = [y for y, _ in given], [c for _, c in given]
            found = tf.gradients(ends, [places[index] for index in wanted], seeds)
        return [_dense(gradient, arrays[index]) for index, gradient in zip(wanted, found)]

    def is_repeatable(self) -> bool:
        """Tell whether a second call gives the same, as one that draws random numbers doesn't."""
        graph = self._graph.graph.as_graph_def()
        nodes = [
            *graph.node,
            *[x for function in graph.library.function for x in function.node_def],
        ]
        names = {node.op for node in nodes}.difference(_HARMLESS)
        return not any(getattr(op_def_registry.get(name), "is_stateful", False) for name in names)


def local(arrays: list[Array]) -> list[Array]:
    """Bring tensors into the present graph, which is the only one that its gradient can see."""
    return [x if x.dtype == tf.resource else tf.identity(x) for x in arrays]


def _may_train(variable: Any) -> bool:
    return bool(variable.trainable or record.should_record_backprop([variable.handle]))


def _dense(gradient: Any, like: Array) -> Array:
    if gradient is None:
        return tf.zeros_like(like)
    dense = tf.convert_to_tensor(gradient)
    dense.set_shape(like.shape)
    return dense


def is_inexact(array: Array) -> bool:
    return bool(array.dtype.is_floating or array.dtype.is_complex)


def with_gradient(
    bodies: list[Body],
    run: Callable[[], list[Array]],
    operands: list[Array],
    backward: Callable[[list[Array], list[Any], list[int]], list[Array]],
) -> list[Array]:
    """Give what `run` does. `backward` takes its outputs, cotangents, and indices of operands."""
    if not all(body.is_repeatable() for body in bodies):
        return run()
    with record.stop_recording():
        outputs = run()
    wanted = [index for index, operand in enumerate(operands) if is_inexact(operand)]
    floating = [index for index, output in enumerate(outputs) if is_inexact(output)]

    def pull(*found: Any) -> list[Array]:
        given = {i: tf.convert_to_tensor(c) for i, c in zip(floating, found) if c is not None}
        return backward(results, [given.get(index) for index in range(len(outputs))], wanted)

    results = list(outputs)
    if wanted and floating:
        forward = tf.custom_gradient(unconverted(lambda *_: ([outputs[i] for i in floating], pull)))
        for index, output in zip(floating, forward(*[operands[index] for index in wanted])):
            results[index] = output
    return results
