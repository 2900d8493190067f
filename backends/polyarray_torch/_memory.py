"""Keeps a transformed function from writing to its arguments or sharing memory with them."""

from collections.abc import Iterable, Sequence

import torch

from polyarray.backend import Array, FlatFunction, impure
from polyarray_torch._modes import PLAIN


def call_pure(fn: FlatFunction, arrays: list[Array]) -> list[Array]:
    def versions() -> list[int]:
        unwrapped = [torch.func.debug_unwrap(array) for array in arrays]
        return [0 if array.is_inference() else array._version for array in unwrapped]

    before = versions()
    outputs = fn(arrays)
    if versions() != before:
        raise impure("wrote to an argument in place")
    return outputs


def shared(inputs: Iterable[Array], outputs: Sequence[Array]) -> list[int]:
    """List the outputs that share memory with an input or each other, or repeat an element."""
    taken, found = {_storage(x) for x in inputs}, []
    for index, output in enumerate(outputs):
        storage = _storage(output)
        if storage in taken or (type(output) in PLAIN and _repeats(output)):
            found.append(index)
        taken.add(storage)
    return found


def _storage(array: Array) -> int:
    has_storage = type(array) in PLAIN and array.layout is torch.strided
    return int(torch._C._storage_address(array)) if has_storage else id(array)


def _repeats(array: Array) -> bool:
    return bool(array.layout is torch.strided and torch._debug_has_internal_overlap(array) == 1)


def apart(outputs: Sequence[Array], indices: list[int]) -> list[Array]:
    results = list(outputs)
    for index in indices:
        results[index] = results[index].clone()
    return results
