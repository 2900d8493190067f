"""torch's pytree registry."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch.utils import _pytree

from polyarray import Nest
from polyarray.backend import Flatten, Unflatten


class TorchNest(Nest):
    def is_node_type(self, cls: type) -> bool:
        return cls in _pytree.SUPPORTED_NODES

    def flatten(self, node: Any) -> tuple[Sequence[Hashable], Sequence[Any], Any]:
        definition = _pytree.SUPPORTED_NODES[type(node)]
        children, context = definition.flatten_fn(node)
        if definition.flatten_with_keys_fn is None:
            return range(len(children)), children, context
        keyed = definition.flatten_with_keys_fn(node)[0]
        return [_plain_key(key, index) for index, (key, _) in enumerate(keyed)], children, context

    def unflatten(self, cls: type, aux: Any, children: Sequence[Any]) -> Any:
        return _pytree.SUPPORTED_NODES[cls].unflatten_fn(list(children), aux)

    def register(self, cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
        def split(node: Any) -> tuple[list[Any], Any]:
            children, aux = flatten(node)
            return list(children), aux

        def split_with_keys(node: Any) -> tuple[list[Any], Any]:
            children, aux = split(node)
            return [(_pytree.SequenceKey(i), child) for i, child in enumerate(children)], aux

        def join(children: Sequence[Any], aux: Any) -> Any:
            return unflatten(aux, list(children))

        if not self.is_node_type(cls):
            _pytree.register_pytree_node(cls, split, join, flatten_with_keys_fn=split_with_keys)


def _plain_key(key: Any, index: int) -> Any:
    if isinstance(key, _pytree.MappingKey):
        return key.key
    return key.name if isinstance(key, _pytree.GetAttrKey) else index
