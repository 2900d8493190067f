"""Walks, maps and batches nested containers of any framework's arrays."""

from polyarray._tree import register
from polyarray.nest._batching import apply_over_list, concatenate, nest_stack, stack
from polyarray.nest._indexing import nest_unstack, take, unstack
from polyarray.nest._mapping import map, map_with_path
from polyarray.nest._prune import prune
from polyarray.nest._structure import (
    Structure,
    assert_same_structure,
    flatten,
    flatten_with_paths,
    leaves,
    pack_sequence_as,
    structure,
    unflatten,
)
from polyarray.nest._vector import ravel

__all__ = [
    "Structure",
    "apply_over_list",
    "assert_same_structure",
    "concatenate",
    "flatten",
    "flatten_with_paths",
    "leaves",
    "map",
    "map_with_path",
    "nest_stack",
    "nest_unstack",
    "pack_sequence_as",
    "prune",
    "ravel",
    "register",
    "stack",
    "structure",
    "take",
    "unflatten",
    "unstack",
]
