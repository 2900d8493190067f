"""JAX's pytree registry."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from jax import tree_util

from polyarray import Nest
from polyarray.backend import Flatten, Keyed, Unflatten
from polyarray_jax import _private
from polyarray_jax._sharing import with_repeats, without_repeats

_IS_PUBLIC = hasattr(tree_util, "is_tree_node")
_LEAF = tree_util.tree_structure(0)


class _Repeating(NamedTuple):
    """The data of a model whose repeated variables were taken out."""

    aux: Any


class JaxNest(Nest):
    def is_node_type(self, cls: type) -> bool:
        return bool(tree_util.is_tree_node(cls)) if _IS_PUBLIC else _private.is_node_type(cls)

    def flatten(self, node: Any) -> tuple[Sequence[Hashable], Sequence[Any], Any]:
        single = without_repeats(node)
        whole = node if single is None else single
        keyed, aux = tree_util.default_registry.flatten_one_level_with_keys(whole)
        pairs = list(keyed)
        keys = [_plain_key(key, index) for index, (key, _) in enumerate(pairs)]
        return keys, [child for _, child in pairs], aux if single is None else _Repeating(aux)

    def unflatten(self, cls: type, aux: Any, children: Sequence[Any]) -> Any:
        if isinstance(aux, _Repeating):
            return with_repeats(self.unflatten(cls, aux.aux, children))
        if not _IS_PUBLIC:
            return _private.unflatten(cls, aux, tuple(children))
        build = tree_util.PyTreeDef.from_node_data_and_children
        shape = build(tree_util.default_registry, (cls, aux), [_LEAF] * len(children))
        return shape.unflatten(children)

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
