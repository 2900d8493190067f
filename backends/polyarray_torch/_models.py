"""Finds the state of torch's own models."""

from typing import Any

import torch

from polyarray.backend import Array


def model_variables(model: object) -> list[tuple[str, Array, bool]] | None:
    if not isinstance(model, torch.nn.Module):
        return None
    module: Any = model
    found = [(name, x, x.requires_grad) for name, x in module.named_parameters()]
    return found + [(name, x, False) for name, x in module.named_buffers()]
