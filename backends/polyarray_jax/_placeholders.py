"""Shapes with symbolic sizes."""

import itertools
import re
from typing import Any

import jax
from jax import export

from polyarray.backend import Spec

# JAX refuses to mix sizes from two scopes, so placeholders made apart share this one.
_SCOPE = export.SymbolicScope()
_anonymous = itertools.count()

# JAX parses a size's name as an expression, in which these words are taken.
_USABLE = re.compile(r"(?!(max|min|mod|floordiv|non_negative)$)[A-Za-z]\w*", re.ASCII)


def placeholder(spec: Spec) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(spec.dtype)
    return jax.ShapeDtypeStruct(tuple(_size(size) for size in spec.shape), dtype)


def _size(size: int | str | None) -> Any:
    if isinstance(size, int):
        return size
    if size is None:
        size = f"any_size_{next(_anonymous)}"
    elif not _USABLE.fullmatch(size):
        size = f"size_{size.encode().hex()}"
    return export.symbolic_shape(size, scope=_SCOPE)[0]
