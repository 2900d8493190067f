"""How rows of an array are read and written."""

import torch

from polyarray.backend import Array, Rows
from polyarray_torch import _modes


class TorchRows(Rows):
    pass


def assign(variables: list[Array], values: list[Array]) -> None:
    # A model that was made in inference mode can be written only in that mode.
    is_inference = any(map(torch.Tensor.is_inference, variables))
    with torch.inference_mode() if is_inference else torch.no_grad():
        if set(map(type, variables)).issubset(_modes.PLAIN):
            torch._foreach_copy_(variables, values)
            return
        for variable, value in zip(variables, values):
            variable.copy_(_distributed_like(variable, value))


def _distributed_like(variable: Array, value: Array) -> Array:
    if not hasattr(variable, "device_mesh") or hasattr(value, "device_mesh"):
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value, variable.device_mesh, variable.placements)
