"""Every mark for the compilers that read Python code, as torch.compile and tf.function do.

They are plain attributes, so setting them imports nothing and costs nothing at a call. A compiler
may meet polyarray before its framework's backend is loaded, so the backend can't be what sets them.
"""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

_CONSTANT = {
    "_tree._kinds": "kind_of framework_of _loaded",
    "_tree._nodes": "_declared",
    "_tree._roles": "_role_of",
    "_tree._subclasses": "_slots has_dict derived_names",
    "backend._default": "_resolve",
    "backend._dtypes": "as_dtype category holds_exactly promote",
    "backend._mends": "_name",
    "backend._registry": "_owner_name _placeholder_owner_name",
    "module._module": "_share",
    "nest._filling": "fill_value",
    "nest._indices": "_is_signed",
    "ops._operands": "_common_dtype",
    "ops._patterns": "parse",
    "ops._shapes": "_filler",
    "random._binding": "as_float_dtype",
    "random._distributions": "_limits _steps _scale_of_numbers",
    "schema._dimensions": "closest",
}
"""The functions that torch.compile calls for real. It keeps their results, which are plain data."""

_STAND_INS: dict[str, str | Callable[..., Any]] = {
    # It can't call the accelerator, read a context variable or keep a cache.
    "_tree._engine.accelerator": lambda: None,
    "_tree._engine.engine": "_python_engine",
    "_tree._folds.for_frameworks": lambda node: node,
    "_tree._loans.lent_value": lambda variable: variable._value,
    "_tree._loans.note_opening": lambda tree: None,
    "backend._default.get_backend": "_traced_get_backend",
    "backend._registry.owner": "_traced_owner",
    "random._binding.running_backend": lambda: None,
    "schema._check._remember": lambda leaf, backend, dtype: None,
    # It can't look inside most objects, or at memory.
    "_tree._hidden.refuse_hidden": lambda tree, leaves, node, has_objects: None,
    "_tree._hidden._is_wrapper": lambda cls: False,
    "_tree._hidden._repeats": lambda leaves: [],
    "_tree._hidden.refuse_trainable": lambda tree, values: None,
    "_tree._kinds.open_model": lambda model: None,
    "_tree._nodes._as_keys": lambda keys: tuple(keys),
    "_tree._nodes._captures": lambda value, module, memo, opens: False,
    "_tree._roles._frozen_keys": lambda node: (),
    "_tree._static._snapshot": lambda value, parents: (type(value), value),
    "_tree._subclasses._make_namedtuple": lambda cls, children: cls(*children),
    "nest._joiner._first_of_each_type": lambda column: list(range(len(column))),
    "nest._sharing.has_variables": lambda rows: False,
    "nest._sharing.unshared": lambda node, leaves, rows: leaves,
    "state._conversion._settle_objects": lambda inventory, target: None,
    "state._conversion._with_own_models": lambda own, renewed, target: (own.node, own.leaves),
    "state._inventory._find_models": lambda inventory, objects: [],
    "state._links.find_links": lambda tree, leaves, node, held: [],
    "state._statistics._contents": lambda model: (None, [], {}),
    "transforms._effects._outermost": lambda tree: [],
    # It traces NumPy arrays too, and hides their values and dtypes.
    "backend._move._is_text_or_objects": lambda leaf: False,
    "backend._move.adopt": "_traced_move",
    "backend._move.move": "_traced_move",
    "nest._choosing._as_host_array": lambda value: np.asarray(value),
    "nest._indexing._at_once": lambda leaves, indices, axis: None,
    "nest._indices.checked": "_unchecked",
    "nest._indices.has_repeats": lambda indices: indices.size > 1,
    "nest._joiner._as_array": "_traced_as_array",
    "nest._joiner._as_host_array": lambda leaf: np.asarray(leaf),
    "nest._joiner._join_promoted": lambda own, rows: (np.stack if own.stacking else np.concatenate)(
        rows, own.axis
    ),
    "nest._padding._host_column": lambda part, source: None,
    "nest._padding._host_lengths": lambda column: None,
    "nest._vector._check_range": lambda piece, dtype, backend: None,
    "random._keys._from_words": lambda words, own, place: own.xp.asarray(
        words, dtype=own.xp.uint32, device=place
    ),
    "random._operands.scalar": "_traced_scalar",
    "schema._check.is_numpy_dtype": lambda dtype: True,
    # It raises torch's errors past any handler.
    "nest._joiner._hides_errors": lambda: True,
}
"""What torch.compile traces in the place of each function: another, or the name of a neighbour."""


def mark(package: str) -> None:
    """Mark the functions of one of polyarray's packages or modules, once it has been imported."""
    prefix = package.removeprefix("polyarray.") + "."
    for module, names in _CONSTANT.items():
        for name in names.split() if module.startswith(prefix) else ():
            vars(_scope(module)[name])["_dynamo_marked_constant"] = True
    for path, stand_in in _STAND_INS.items():
        if path.startswith(prefix):
            module, _, name = path.rpartition(".")
            own = _scope(module)[stand_in] if isinstance(stand_in, str) else stand_in
            vars(_scope(module)[name])["_torchdynamo_inline"] = own
    for member in vars(sys.modules[package]).values():
        if str(getattr(member, "__module__", "")).startswith(package):
            keep_unconverted(member)


def _scope(module: str) -> dict[str, Any]:
    return vars(sys.modules[f"polyarray.{module}"])


def keep_unconverted(member: object) -> None:
    """Stop tf.function's source converter from rewriting a function, or the methods of a class.

    Converting takes seconds, and is of use only for control flow on array values.

    >>> pa.backend.keep_unconverted(lambda x: x + 1)
    """
    for own in vars(member).values() if isinstance(member, type) else [member]:
        if isinstance(own, FunctionType):
            vars(own)["autograph_info__"] = None
