"""Compiles a function once for each kind of call."""

import threading
import types
from collections.abc import Callable
from typing import Any

from polyarray.backend import FlatFunction
from polyarray.backend._registry import HOST
from polyarray.transforms._flat import Arguments, FlatCall, bound_module, standing_for

_MOST_TRACES = 128


def jit(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a pure function with the framework that its arguments belong to.

    It is traced again for other structures, static values, shapes or dtypes. If `fn` is a Module
    or a method of one, that Module counts as an argument.

    >>> pa.jit(lambda tree: tree["x"] * 2)({"x": jnp.ones(2)})
    Array([2., 2.], dtype=float32)
    """
    module, function = bound_module(fn)
    if module is not None:
        return types.MethodType(jit(function), module)
    traces: dict[Any, tuple[FlatCall, FlatFunction]] = {}
    lock = threading.Lock()

    @standing_for(fn)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(args, kwargs)
        key = _key(arguments)
        entry = None if key is None else traces.get(key)
        if entry is not None:
            outputs = entry[1](arguments.arrays)
            return entry[0].output.fill(outputs)
        flat = FlatCall(fn, arguments.frame, arguments.backend)
        # Unknown sizes mean that an outer trace is running, and this call becomes part of it.
        run = (
            flat if key is None and arguments.backend.name != HOST else arguments.backend.jit(flat)
        )
        outputs = run(arguments.arrays)
        if key is not None:
            with lock:
                traces[key] = flat, run
                if len(traces) > _MOST_TRACES:  # A static value that changes at every step.
                    del traces[next(iter(traces))]
        return flat.output.fill(outputs)

    return compiled


def _key(arguments: Arguments) -> Any:
    """Identify the trace for a call. There is none on NumPy, or for sizes that aren't known."""
    backend = arguments.backend
    if backend.name == HOST:
        return None
    shapes = tuple([backend.shape(array) for array in arguments.arrays])
    if None in shapes or not all(type(size) is int for shape in shapes for size in shape or ()):
        return None
    dtypes = tuple([array.dtype for array in arguments.arrays])
    # A native model is compared by identity, which would miss a switch to evaluation mode.
    modes = tuple([getattr(model.value, "training", None) for model in arguments.models])
    return backend, arguments.frame.key(), shapes, dtypes, modes
