"""Every private name of TensorFlow's that this backend uses. Look here when a release breaks it."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import (
    could_possibly_record as could_possibly_record,
    should_record_backprop as should_record_backprop,
    stop_recording as stop_recording,
)
from tensorflow.python.framework.op_callbacks import add_op_callback, remove_op_callback


def is_in_xla() -> bool:
    return tf.inside_function() and tf.__internal__.get_enclosing_xla_context() is not None


def joined_tasks() -> list[tuple[str, int]]:
    """List the job and index of each worker that a strategy has joined. It starts no runtime."""
    config = tf.__internal__.eager_context.get_config().experimental.coordination_config
    return [(job.name, i) for job in config.coordinated_job_list for i in range(job.num_tasks)]


@contextlib.contextmanager
def seeing_operations(see: Callable[[Any, Any], object]) -> Iterator[None]:
    """Show the name and outputs of what this thread runs eagerly, or puts into any graph."""

    def note(name: Any, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        see(name, outputs)

    add_op_callback(note)
    try:
        yield
    finally:
        remove_op_callback(note)


def on_reading(tensor: Any, check: Callable[[Any], None]) -> None:
    """Have one eager tensor call `check` before any of its methods gives Python its values."""
    tensor._numpy = functools.partial(_checked, weakref.ref(tensor), check)


def _checked(reference: Callable[[], Any], check: Callable[[Any], None]) -> Any:
    check(tensor := reference())
    return type(tensor)._numpy(tensor)


@contextlib.contextmanager
def after_each_operation(graph: Any, visit: Callable[[Any], None]) -> Iterator[None]:
    """Visit the operations that one graph gains. A callback would miss the calls of functions."""
    finish = graph._create_op_helper

    def finish_and_visit(op: Any, *args: Any, **options: Any) -> None:
        finish(op, *args, **options)
        visit(op)

    is_watched = finish.__module__ == __name__
    graph._create_op_helper = finish if is_watched else finish_and_visit
    try:
        yield
    finally:
        if not is_watched:
            del graph._create_op_helper


def call(concrete: Any, inputs: list[Any], captured: list[Any]) -> list[Any]:
    """Call a graph with any captures, and without matching the arguments, which is slow."""
    return list(concrete._call_flat(inputs, captured))


def unrecorded_call(concrete: Any) -> Callable[[list[Any]], list[Any]]:
    """Give the eager call of a graph, for when no tape is recording."""
    run, captured = concrete.inference_fn.call_flat, concrete.captured_inputs
    return lambda inputs: run(*inputs, *captured) or []


def forget_gradients(concrete: Any) -> None:
    concrete._delayed_rewrite_functions._cached_function_pairs.clear()


def mark_trainable(variable: Any, trainable: bool) -> None:
    variable._trainable = trainable


def members(module: Any, is_wanted: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Give dotted paths and values. `module.variables` misses Keras layers, and has no paths."""
    for path, member in module._flatten(predicate=is_wanted, with_path=True):
        yield ".".join(map(str, path)), member


def is_trackable(value: object) -> bool:
    return hasattr(type(value), "_trackable_children")


def saves_tensors(trackable: object) -> bool:
    """Tell whether an object puts tensors of its own into a checkpoint."""
    none = tf.Module._serialize_to_tensors
    return getattr(type(trackable), "_serialize_to_tensors", none) is not none


class RefreshedModule(tf.Module):  # type: ignore[misc]
    """Calls `_refresh` before `.variables` or a checkpoint lists its attributes."""

    def _flatten(self, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        return super()._flatten(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        return super()._trackable_children(*args, **kwargs)
