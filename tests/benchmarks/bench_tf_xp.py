"""Eager calls of `polyarray_tf.xp` on small tensors, beside the TensorFlow calls they stand for."""

import functools

import tensorflow as tf
from measuring import Case

from polyarray_tf import xp

FLOOR = 1 / 1.3


def cases():
    x = tf.reshape(tf.linspace(-1.0, 1.0, 64), (8, 8))
    mask, indices, rows = x > 0, tf.constant([3, 1, 4]), [x + i for i in range(256)]
    calls = [
        ("add", "tf.add", lambda: xp.add(x, x), lambda: tf.add(x, x)),
        (
            "multiply by a number",
            "tf.multiply",
            lambda: xp.multiply(x, 0.5),
            lambda: tf.multiply(x, 0.5),
        ),
        ("exp", "tf.exp", lambda: xp.exp(x), lambda: tf.exp(x)),
        ("sum", "tf.reduce_sum", lambda: xp.sum(x, axis=0), lambda: tf.reduce_sum(x, 0)),
        ("matmul", "tf.matmul", lambda: xp.matmul(x, x), lambda: tf.matmul(x, x)),
        ("where", "tf.where", lambda: xp.where(mask, x, x), lambda: tf.where(mask, x, x)),
        ("take", "tf.gather", lambda: xp.take(x, indices, axis=0), lambda: tf.gather(x, indices)),
        ("reshape", "tf.reshape", lambda: xp.reshape(x, (4, 16)), lambda: tf.reshape(x, (4, 16))),
        ("astype", "tf.cast", lambda: xp.astype(x, xp.float64), lambda: tf.cast(x, tf.float64)),
    ]
    for label, peer_name, ours, peer in calls:
        yield Case(f"xp.{label}", peer_name, ours, peer, FLOOR)
    for name in ("greater", "maximum"):
        ours, peer = [functools.partial(getattr(space, name), x, 0.0) for space in (xp, tf)]
        yield Case(f"xp.{name} with a number", f"tf.{name}", ours, peer, None)
    yield Case("xp.stack of 256", "tf.stack", lambda: xp.stack(rows), lambda: tf.stack(rows), FLOOR)
