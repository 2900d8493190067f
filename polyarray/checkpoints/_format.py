"""The names that a file gives to containers and tensors, which never change, and its limits."""

import collections

VERSION = 3
BUILT_IN = {"dict": dict, "list": list, "tuple": tuple, "deque": collections.deque}
MODULES = ("module", "object")
OPAQUE = ("deque", "plain")
"""The containers that a nest takes for a leaf or a static value."""
ATTRIBUTED = (*MODULES, "dataclass", "plain")
KEYED = ("dict", "mapping")

MOST_HEADER_BYTES = 100_000_000  # That of the safetensors library.
MOST_TEXT_BYTES = 2**31
MOST_VALUE_DEPTH = 32


def tensor_name(path: tuple[object, ...]) -> str:
    """Write a path as in `layers.0.w`, the way other tools name tensors."""
    return ".".join(map(str, path)).encode(errors="backslashreplace").decode() or "value"
