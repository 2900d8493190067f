"""Writes a function as a SavedModel."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from polyarray import BackendError, get_backend, nest
from polyarray.backend import Program
from polyarray_tf.xp._recording import inside


def saved_model(program: Program) -> Callable[[Path], object]:
    with tf.init_scope():
        specs = get_backend("tensorflow").placeholders(program.specs) or []
    root = tf.Module()
    root.__call__ = function = tf.function(inside("export")(program.fn), autograph=False)
    concrete = function.get_concrete_function(*program.arguments(specs))
    _refuse_python(concrete.graph.as_graph_def())
    # A SavedModel holds only the variables that an attribute leads to.
    names = {id(x): name for name, x in reversed(program.weights.items())}
    root.weights = {names.get(id(x), f"#{i}"): x for i, x in enumerate(concrete.variables)}

    def serve(*arrays: Any) -> dict[str, Any]:
        """A server takes and gives flat, named tensors."""
        results = nest.flatten_with_paths(function(*program.arguments(list(arrays))))
        return {".".join(map(str, path)) or "result": x for path, x in results if x is not None}

    signature = tf.function(serve, autograph=False).get_concrete_function(*specs)
    # Saving a custom gradient would run it, and that of `while_loop` is an error.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    return lambda path: tf.saved_model.save(root, str(path), signature, options)


def _refuse_python(graph: Any) -> None:
    nodes = [*graph.node, *[x for function in graph.library.function for x in function.node_def]]
    if any("PyFunc" in node.op for node in nodes):
        raise BackendError(
            "a SavedModel can't hold a call of Python code, as pa.bridge and tf.py_function make; "
            "write that part for TensorFlow"
        )
