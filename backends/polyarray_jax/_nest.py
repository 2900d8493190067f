"""JAX's pytree registry."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax

from polyarray import Nest
from polyarray.backend import Flatten, Unflatten


class JaxNest(Nest):
    mapper = "jax._src.tree_util.tree_map"

    def is_node_type(self, cls: type) -> bool:
        return bool(jax.tree_util.is_tree_node(cls))

    def flatten(self, node: Any) -> tuple[Sequence[Hashable], Sequence[Any], Any]:
        keyed, aux = jax.tree_util.flatten_one_level_with_keys(node)
        pairs = list(keyed)
        keys = [_plain_key(key, index) for index, (key, _) in enumerate(pairs)]
        return keys, [child for _, child in pairs], aux

    def unflatten(self, cls: type, aux: Any, children: Sequence[Any]) -> Any:
        treedef = jax.tree_util.PyTreeDef.from_node_data_and_children(
            jax.tree_util.default_registry, (cls, aux), [_LEAF] * len(children)
        )
        return treedef.unflatten(children)

    def register(self, cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
        if not self.is_node_type(cls):
            jax.tree_util.register_pytree_node(cls, flatten, unflatten)


_LEAF = jax.tree_util.tree_structure(0)


def _plain_key(key: Any, index: int) -> Any:
    return next((getattr(key, field) for field in ("name", "key") if hasattr(key, field)), index)
