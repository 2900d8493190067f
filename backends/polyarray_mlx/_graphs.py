"""Reads the graph of a trace, since the operators of an array have no hook."""

import io
import re

import mlx.core as mx

from polyarray.backend import Array

_BITWISE = re.compile(r'(\d+) \[label ="(?:Bitwise(?:And|Or|Xor)|LeftShift|RightShift)"')
_EDGE = re.compile(r'^"?(\w+)"? -> "?(\w+)"?', re.MULTILINE)


def _graph(outputs: list[Array], named: dict[str, Array]) -> str:
    """Write out how arrays are computed, with each operation after its inputs."""
    file = io.StringIO()
    mx.export_to_dot(file, outputs, **named)
    return file.getvalue()


def were_written(inputs: list[Array]) -> bool:
    """Tell whether any of the inputs of `mx.compile` has become the result of an operation."""
    return " -> " in _graph(inputs, {})


def mixes_bits(rows: list[Array], outputs: list[Array]) -> bool:
    """Tell whether `&`, `|`, `^` or a shift has one operand that depends on `rows`, and one not.

    `mx.vmap` doesn't broadcast the latter, and reads past its end.
    """
    named = {f"row_{i}": row for i, row in enumerate(rows)}
    graph = _graph(outputs, named)
    if not (bitwise := set(_BITWISE.findall(graph))):
        return False
    mapped = set(named)
    partly_fixed: set[str] = set()
    for source, target in _EDGE.findall(graph):
        (mapped if source in mapped else partly_fixed).add(target)
    return bool(bitwise & mapped & partly_fixed)
