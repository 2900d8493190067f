"""Lets a backend copy many small arrays without a call into its framework for each."""

from collections.abc import Callable

from polyarray.backend._types import Array

block_copiers: list[Callable[[list[Array] | Array, list[Array]], bool | None]] = []
"""The accelerator adds its `copy_blocks` when it loads."""


def copy_blocks(targets: list[Array] | Array, sources: list[Array]) -> bool | None:
    """Copy the bytes of each source to its target, and tell whether it did. It does all or none.

    It needs the accelerator, and real arrays with DLPack's `__dlpack_c_exchange_api__` that are in
    host memory and C order, and alike in each pair. No two in the lists may overlap. The caller
    must know that the bytes are the values, and that no transform would miss the copy. For arrays
    that are all that but have 1 MiB together, it gives `None`, as the framework has more threads.

    Args:
        targets: A list of arrays, or one new array whose rows they are.
        sources: A list of arrays.

    >>> copy_blocks([torch.zeros(2)], [torch.ones(3)])
    False
    """
    return bool(block_copiers) and block_copiers[0](targets, sources)
