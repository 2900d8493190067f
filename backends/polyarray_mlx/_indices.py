"""Checks the indices that MLX's own operators were given, before anything is computed with them.

MLX shows a graph's operations and leaves, but not the arrays between. So an index is made again.
"""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from polyarray.backend import Array
from polyarray_mlx._arrays import lent_class
from polyarray_mlx._graphs import graph_of
from polyarray_mlx._rows import out_of_range
from polyarray_mlx._tracing import NeedsValues, is_transforming, read

_SHAPING = ("Reshape", "Squeeze", "ExpandDims", "Flatten", "Unflatten", "Copy", "StopGradient")
_RULES: dict[str, Callable[..., Array]] = {
    **{"Add": mx.add, "Subtract": mx.subtract, "Multiply": mx.multiply, "Negative": mx.negative},
    **{"Maximum": mx.maximum, "Minimum": mx.minimum, "Arange": mx.arange},
    **{"Broadcast": mx.broadcast_to, "AsType": mx.astype, "Transpose": mx.transpose},
    "Slice": lambda x, *ends: x[tuple(map(slice, *ends))],
}


def checked(run: Callable[[], list[Array]], arrays: list[Array]) -> list[Array]:
    """Run a transform that isn't compiled. The outermost one checks for all inside it."""
    if lent_class.get() or is_transforming():
        return run()
    mx.async_eval(arrays)  # Or each call would read the graphs of all the calls before it.
    outputs = run()
    check_indices(outputs)
    return outputs


def check_indices(outputs: list[Array]) -> None:
    """No gradient may follow: MLX takes each `stop_gradient` out of the graph that it shows."""
    if not re.search('"(Gather|Scatter)', graph_of([], outputs)):
        return
    events: list[dict[str, Any]] = []
    with contextlib.suppress(ValueError):  # It stops at an operation that it can't write down.
        mx.export_function(events.append, lambda _: outputs, mx.zeros(()))
    known = {name: x for event in events for name, x in event.get("constants", ())}
    for step in [x for x in events if x["type"] == "primitive"]:
        operands = [known.get(name) for name, _, _ in step["inputs"]]
        for axis, index in zip(_axes(step), operands[1:]):
            if index is not None and index.size:
                _check(index, step["inputs"][0][1][axis])
        name, shape, dtype = step["outputs"][0]
        if mx.issubdtype(dtype, mx.integer) and not any(x is None for x in operands):
            if step["name"] in _SHAPING:
                known[name] = mx.reshape(*operands, shape)
            elif step["name"] in _RULES:
                made = _RULES[step["name"]](*operands, *step["arguments"]).astype(dtype)
                known |= {name: made} if made.shape == shape else {}


def _axes(step: dict[str, Any]) -> list[int]:
    """Give the axis of each index, which follow the array among the operands."""
    if not step["name"].startswith(("Gather", "Scatter")) or step["name"].endswith("MM"):
        return []
    axes = step["arguments"][step["name"].startswith("Scatter")]
    return [axes] if isinstance(axes, int) else list(axes)


def _check(index: Array, size: int) -> None:
    wide = mx.stop_gradient(index).astype(mx.int64)
    try:
        is_inside = read(mx.all((wide >= -size) & (wide < size)).item, "an index")
    except NeedsValues:
        return
    if not is_inside:
        raise out_of_range(size)
