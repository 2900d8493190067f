"""Every private name of JAX's that this backend uses. Look here when a release breaks it."""

import operator
from typing import Any

from jax._src import tree_util
from jax._src.lib import xla_client
from jax._src.numpy.ufuncs import _power

POWER = _power.__name__
"""The name of the compiled function that `**` calls."""

type_of = operator.attrgetter("aval")
"""What `jax.typeof` gives for an array, several times as fast."""


def put_whole(kind: Any, sharding: Any, host: Any, device: Any) -> Any:
    """Do what `device_put` comes down to, in a tenth of its time."""
    return xla_client.batched_device_put(kind, sharding, [host], [device], False)


# Releases that have no `is_tree_node` keep their node types in this dict, which later ones lack.


def is_node_type(cls: type) -> bool:
    return cls in tree_util._registry


def unflatten(cls: type, aux: Any, children: tuple[Any, ...]) -> Any:
    return tree_util._registry[cls].from_iter(aux, children)
