"""Makes a function one operation to a tape, with a gradient that the core computes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from polyarray import Backend, BackendError
from polyarray.backend import Array, FlatFunction, Options, Pullback
from polyarray_tf._bodies import _is_zeros, is_inexact, is_stateful, unconverted
from polyarray_tf._kinds import is_eager
from polyarray_tf._private import seeing_operations, should_record_backprop, stop_recording
from polyarray_tf._reading import is_differentiated
from polyarray_tf._transforms import (
    customized,
    tensors,
    vjp,
)
from polyarray_tf.xp._recording import may_be_recorded


class TensorFlowDerivatives(Backend):
    def is_differentiated(self, array: Array) -> bool:
        return is_eager(array) and is_differentiated(array)

    def vjp(
        self, fn: FlatFunction, arrays: list[Array], wanted: list[int], options: Options
    ) -> tuple[list[Array], Pullback]:
        # For a tape that can be reused, every graph also gets its gradients of higher order.
        return vjp(fn, arrays, wanted, reused=not options.is_loss)

    def stop_gradient(
        self, arrays: list[Array], refusal: Callable[[], Exception] | None
    ) -> list[Array]:
        if refusal is None:
            return list(map(tf.stop_gradient, arrays))

        def refuse(_: Array) -> None:
            raise refusal()

        sealed = tf.custom_gradient(unconverted(lambda x: (tf.identity(x), refuse)))
        return list(map(sealed, arrays)) if may_be_recorded() else arrays

    def custom_gradient(
        self, fn: FlatFunction, pull: Callable[..., list[Array]] | None, arrays: list[Array]
    ) -> list[Array]:
        if pull is None:
            return self._remat(fn, arrays)
        if (found := customized.get()) is not None:
            found.append(None)
        return _attached(fn, pull, tensors(arrays), is_needed=found is None)

    def _remat(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        def pull(own: list[Array], cotangents: Any, wanted: list[int], vjp: Any) -> list[Array]:
            # Or a graph would share the first run's results, or start the second one early.
            with tf.control_dependencies([c for c in cotangents if c is not None]):
                own = [tf.identity(x) for x in own]
            return list(vjp(fn, own, wanted)[1](cotangents))

        return _attached(fn, pull, tensors(arrays), is_needed=False)


def _attached(
    fn: FlatFunction, pull: Callable[..., list[Array]], arrays: list[Array], is_needed: bool
) -> list[Array]:
    """Give `fn`'s outputs the gradient of `pull`. With `is_needed`, never their own."""
    has_values = tf.executing_eagerly()
    wanted = [
        index
        for index, x in enumerate(arrays)
        if is_inexact(x) and (not has_values or should_record_backprop([x]))
    ]
    if not wanted or not may_be_recorded():
        return fn(arrays)
    with stop_recording():  # Not around `fn`, which may take a gradient itself.
        unwatched = [tf.identity(x) for x in arrays]
    with _without_draws():
        outputs = tensors(fn(unwatched))
    floating = [index for index, output in enumerate(outputs) if is_inexact(output)]
    ends = [outputs[index] for index in floating]
    if is_needed and not has_values:
        message = "tf.vectorized_map drops a custom gradient; use pa.vmap"
        ends = [tf.raw_ops.PreventGradient(input=y, message=message) for y in ends]
    count = len(outputs)

    def backward(*found: Any) -> list[Array]:
        given = {i: tf.convert_to_tensor(c) for i, c in zip(floating, found) if not _is_zeros(c)}
        cotangents = list(map(given.get, range(count)))
        return pull(arrays, cotangents, wanted, functools.partial(vjp, reused=False))

    if floating:
        forward = tf.custom_gradient(unconverted(lambda *_: (ends, backward)))
        for index, output in zip(floating, forward(*[arrays[index] for index in wanted])):
            outputs[index] = output
    return outputs


@contextlib.contextmanager
def _without_draws() -> Iterator[None]:
    names: set[str] = set()
    with seeing_operations(lambda name, _: names.add(tf.compat.as_str(name))):
        yield
    for name in names:
        is_random = any(word in name for word in ("Random", "Rng", "Normal", "Multinomial"))
        if is_random and is_stateful(name):
            raise BackendError(
                "the function draws from TensorFlow's own generator, so its second run, for the "
                "gradient, would differ; pass in a key and draw with polyarray.random"
            )
