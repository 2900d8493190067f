"""The names that a file gives to the kinds of container. They never change."""

from polyarray.nest import _kinds

KIND_NAMES = {
    _kinds.DICT: "dict",
    _kinds.LIST: "list",
    _kinds.TUPLE: "tuple",
    _kinds.NAMEDTUPLE: "namedtuple",
    _kinds.MAPPING: "mapping",
    _kinds.SEQUENCE: "sequence",
    _kinds.DATACLASS: "dataclass",
    _kinds.REGISTERED: "registered",
    _kinds.FOREIGN: "foreign",
    _kinds.MODULE: "module",
    _kinds.OBJECT: "object",
}
BUILT_IN = {"dict": dict, "list": list, "tuple": tuple}


def tensor_name(path: tuple[object, ...]) -> str:
    """Write a path as in `layers.0.w`, the way other tools name tensors."""
    return ".".join(map(str, path)).encode(errors="backslashreplace").decode() or "value"
