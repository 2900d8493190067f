"""Validating a batch of steps."""

import optree
import tree
import workloads
from dm_env import specs
from measuring import Case

import polyarray as pa
from polyarray import nest


def cases():
    batch = nest.stack([workloads.step() for _ in range(32)])
    schema = pa.schema_of(batch, [pa.BATCH])
    described = tree.map_structure(lambda x: specs.Array(x.shape, x.dtype), batch)
    yield Case(
        "validate NumPy arrays",
        "dm_env specs under dm-tree",
        lambda: schema.validate(batch),
        lambda: tree.map_structure(lambda spec, x: spec.validate(x), described, batch),
        20,
    )
    for backend, aim in [
        ("numpy", 2),
        ("torch", 1 / 1.5),
        ("jax", 1 / 1.5),
        ("tensorflow", 1 / 1.5),
    ]:
        yield beside_a_loop(schema, pa.convert(batch, backend), backend, aim)


def beside_a_loop(schema, batch, backend, aim):
    leaves, spec = optree.tree_flatten(batch)
    expected = [(tuple(leaf.shape[1:]), leaf.dtype) for leaf in leaves]

    def by_hand():
        size = None
        for leaf, (shape, dtype) in zip(spec.flatten_up_to(batch), expected):
            found = tuple(leaf.shape)
            size = found[0] if size is None else size
            if found[0] != size or found[1:] != shape or leaf.dtype != dtype:
                raise ValueError
        return size

    peer = "a loop over optree's flatten_up_to"
    return Case(f"validate {backend} arrays", peer, lambda: schema.validate(batch), by_hand, aim)
