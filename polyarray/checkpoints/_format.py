"""The names that a file gives to containers and tensors. They never change."""

BUILT_IN = {"dict": dict, "list": list, "tuple": tuple}


def tensor_name(path: tuple[object, ...]) -> str:
    """Write a path as in `layers.0.w`, the way other tools name tensors."""
    return ".".join(map(str, path)).encode(errors="backslashreplace").decode() or "value"
