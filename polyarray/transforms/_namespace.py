"""Finds the Array API namespace for some arrays."""

from typing import Any

from polyarray.backend import owner
from polyarray.state import Variable, backend_of


def array_namespace(*trees: Any) -> Any:
    """Give the Array API namespace for the arrays in these nests, as `backend_of` picks it.

    >>> x = np.array([1.0, 4.0])
    >>> pa.array_namespace(x).sqrt(x)
    array([1., 2.])
    """
    backend = owner(type(trees[0])) if trees else None
    for tree in trees[1:]:
        if owner(type(tree.value if type(tree) is Variable else tree)) is not backend:
            backend = None
    return (backend or backend_of(trees)).xp
