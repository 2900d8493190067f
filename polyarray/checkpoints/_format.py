"""The names that a file gives to the kinds of container. They never change."""

from polyarray.nest import _nodes

KIND_NAMES = {
    _nodes.DICT: "dict",
    _nodes.LIST: "list",
    _nodes.TUPLE: "tuple",
    _nodes.NAMEDTUPLE: "namedtuple",
    _nodes.MAPPING: "mapping",
    _nodes.SEQUENCE: "sequence",
    _nodes.DATACLASS: "dataclass",
    _nodes.REGISTERED: "registered",
    _nodes.FOREIGN: "foreign",
    _nodes.MODULE: "module",
    _nodes.OBJECT: "object",
}
BUILT_IN = {"dict": dict, "list": list, "tuple": tuple}


def tensor_name(path: tuple[object, ...]) -> str:
    """Write a path as in `layers.0.w`, the way other tools name tensors."""
    return ".".join(map(str, path)).encode(errors="backslashreplace").decode() or "value"
