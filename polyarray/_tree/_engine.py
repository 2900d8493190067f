"""Chooses between the C accelerator and the Python engine, which have the same functions."""

import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from polyarray._tree import _kinds, _loans, _nodes, _python, _table
from polyarray._tree._align import align, mismatch
from polyarray._tree._nodes import Node
from polyarray._tree._python import IsLeaf
from polyarray.backend import block_copiers, quick_copy


class Engine(Protocol):
    """What both engines do. _python.py describes each function."""

    def flatten(self, tree: Any, is_leaf: IsLeaf, /) -> tuple[list[Any], Node]: ...
    def flatten_like(self, tree: Any, like: Node | None, /) -> tuple[list[Any], Node]: ...
    def flatten_with_state(
        self, tree: Any, /
    ) -> tuple[list[Any], Node, dict[Any, int], list[Any]]: ...
    def unflatten(self, node: Node, leaves: Sequence[Any], /) -> Any: ...
    def match(self, node: Node, tree: Any, is_leaf: IsLeaf, /) -> list[Any] | None: ...
    def apply(self, fn: Callable[..., Any], node: Node, rows: list[list[Any]], /) -> Any: ...
    def gather(self, node: Node, nests: list[Any], /) -> list[list[Any]] | None: ...
    def scatter(self, node: Node, columns: list[Any], size: int, /) -> list[Any]: ...
    def are_alike(self, arrays: list[Any], /) -> bool: ...
    def describe(self, leaves: list[Any], /) -> tuple[Any, ...]: ...


def _load() -> tuple[Any, str]:
    if os.environ.get("POLYARRAY_PURE_PYTHON", "").strip().lower() not in ("", "0", "false", "no"):
        return None, "off, because POLYARRAY_PURE_PYTHON is set"
    try:
        module = importlib.import_module("polyarray._tree._accelerator")
    except ImportError as error:
        return None, f"not in use ({error})"
    module.connect(_kinds, _nodes, _python, _loans)
    _table.comparers.append(module.holds)
    quick_copy.append(module.private_copy)
    block_copiers.append(module.copy_blocks)
    return module, "in use"


_accelerator, accelerator_status = _load()


def accelerator() -> Any:
    """Give the C module, for the shortcuts that only it has, or `None`."""
    return _accelerator


def _python_engine() -> Any:
    return _python


def engine() -> Engine:
    return _accelerator or _python


def python_engine() -> Engine:
    """Give the engine that a malformed node can't crash. The accelerator trusts its nodes."""
    return _python


def match(node: Node, tree: Any, first: str, second: str, is_leaf: IsLeaf = None) -> list[Any]:
    """Give the leaves of `tree` in the order of `node`'s, or say how the two differ."""
    aligned = engine().match(node, tree, is_leaf)
    if aligned is None:
        found, other = engine().flatten(tree, is_leaf)
        aligned, differences = align(node, other, found)
        if differences:
            raise mismatch(differences[0], first, second)
    return aligned
