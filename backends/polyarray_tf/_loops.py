"""scan, cond and while_loop in TensorFlow's graphs. Eagerly, Python runs them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from polyarray.backend import Array, FlatFunction, Loops
from polyarray_tf._transforms import is_recording, tensors

_unconverted = tf.autograph.experimental.do_not_convert


class TensorFlowLoops(Loops):
    def scan(
        self, fn: FlatFunction, carry: list[Array], xs: list[Array], length: Any, reverse: bool
    ) -> list[Array] | None:
        if tf.executing_eagerly():
            return None
        carry, xs, count = tensors(carry), tensors(xs), len(carry)
        steps = tf.shape(xs[0])[0] if length is None else tf.constant(length)
        # The lists for the results must exist before the loop, so the body is traced first.
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in carry]
        specs += [tf.TensorSpec(x.shape[1:], x.dtype) for x in xs]
        body = tf.function(lambda *own: fn(list(own)), autograph=False).get_concrete_function(
            *specs
        )
        ys = body.outputs[count : len(body.structured_outputs)]
        rows = [_list(x.dtype, steps, x.shape[1:]).unstack(x) for x in xs]

        def step(done: Array, own: list[Array], lists: list[Any]) -> Any:
            index = steps - 1 - done if reverse else done
            outputs = body(*own, *[row.read(index) for row in rows])
            lists = [column.write(index, y) for column, y in zip(lists, outputs[count:])]
            return done + 1, _shaped_like(outputs, carry), lists

        first = 0, carry, [_list(y.dtype, steps, y.shape) for y in ys]
        _, last, lists = tf.while_loop(
            _unconverted(lambda done, *_: done < steps),
            _unconverted(step),
            first,
            maximum_iterations=steps,
        )
        stacked = [tf.ensure_shape(x.stack(), [length, *y.shape]) for x, y in zip(lists, ys)]
        return [*last, *stacked]

    def cond(
        self, pred: Array, if_true: FlatFunction, if_false: FlatFunction, arrays: list[Array]
    ) -> list[Array] | None:
        if tf.executing_eagerly():
            return None

        def branch(fn: FlatFunction) -> Any:
            return _unconverted(lambda: tuple(tensors(fn(tensors(arrays)))))

        return tf.nest.flatten(tf.cond(tf.identity(pred), branch(if_true), branch(if_false)))

    def while_loop(
        self, go_on: FlatFunction, step: FlatFunction, carry: list[Array]
    ) -> list[Array] | None:
        if tf.executing_eagerly():
            return None
        carry = tensors(carry)
        _, last = tf.while_loop(
            _unconverted(lambda _, own: go_on(list(own))[0]),
            _unconverted(lambda _, own: (0, _shaped_like(step(list(own)), carry))),
            (0, carry),
        )
        return list(last)

    def call(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        return tensors(fn(tensors(arrays)))

    def seal(self, arrays: list[Array], refusal: Callable[[], Exception]) -> list[Array]:
        def refuse(_: Array) -> None:
            raise refusal()

        sealed = tf.custom_gradient(_unconverted(lambda x: (tf.identity(x), refuse)))
        return list(map(sealed, arrays)) if is_recording() else arrays

    def needed_a_value(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.OperatorNotAllowedInGraphError) and "`bool`" in str(
            error
        )


def _list(dtype: Any, size: Array, shape: Any) -> Any:
    return tf.TensorArray(dtype, size, element_shape=shape)


def _shaped_like(outputs: list[Array], carry: list[Array]) -> list[Array]:
    """A size that the body has lost track of must still be the carry's."""
    return [
        new if new.shape.is_subtype_of(old.shape) else tf.ensure_shape(new, old.shape)
        for new, old in zip(outputs, carry)
    ]
