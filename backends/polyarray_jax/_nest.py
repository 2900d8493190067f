"""JAX's pytree registry."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax import tree_util

from polyarray import Nest
from polyarray.backend import Flatten, Keyed, Unflatten
from polyarray_jax._sharing import with_repeats, without_repeats

_REGISTRY = tree_util.default_registry
# Older versions of JAX have this under another name.
_is_node = getattr(_REGISTRY, "is_node", None) or jax._src.tree_util._registry.__contains__


class _Repeating(NamedTuple):
    """The data of a model whose repeated variables were taken out."""

    aux: Any


class JaxNest(Nest):
    def is_node_type(self, cls: type) -> bool:
        return bool(_is_node(cls))

    def flatten(self, node: Any) -> tuple[Sequence[Hashable], Sequence[Any], Any]:
        single = without_repeats(node)
        keyed, aux = _REGISTRY.flatten_one_level_with_keys(node if single is None else single)
        pairs = list(keyed)
        keys = [_plain_key(key, index) for index, (key, _) in enumerate(pairs)]
        return keys, [child for _, child in pairs], aux if single is None else _Repeating(aux)

    def unflatten(self, cls: type, aux: Any, children: Sequence[Any]) -> Any:
        if isinstance(aux, _Repeating):
            return with_repeats(self.unflatten(cls, aux.aux, children))
        # The public way, through a PyTreeDef, is missing from JAX 0.7.
        return jax._src.tree_util._registry[cls].from_iter(aux, tuple(children))

    def register(self, cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
        def flatten_with_keys(node: Any) -> tuple[list[Any], Any]:
            children, aux = flatten(node)
            if isinstance(aux, Keyed):
                keys = map(tree_util.GetAttrKey, aux.ways())
            else:
                keys = map(tree_util.FlattenedIndexKey, range(len(children)))
            return list(zip(keys, children)), aux

        if not self.is_node_type(cls):
            tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def _plain_key(key: Any, index: int) -> Any:
    return next((getattr(key, field) for field in ("name", "key") if hasattr(key, field)), index)
