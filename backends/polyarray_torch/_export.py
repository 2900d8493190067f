"""Writes a function as a `torch.export` archive."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx.experimental import _config

from polyarray import BackendError
from polyarray.backend import Program
from polyarray_torch._dtypes import FROM_NUMPY
from polyarray_torch._graphs import RECORDING

_EXAMPLE_SIZE = 5


class _Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__()
        self._fn = fn

    def forward(self, *args: Any) -> Any:
        return self._fn(*args)


def archive(program: Program) -> Callable[[Path], object]:
    tensors = {name: x for name, x in program.weights.items() if isinstance(x, torch.Tensor)}
    examples, sizes = _examples(program, next((x.device for x in tensors.values()), "cpu"))
    # Without that setting, torch takes an open size not to be 1.
    with RECORDING, _config.patch(backed_size_oblivious=True), torch.no_grad():
        try:
            exported = torch.export.export(
                _Function(program.fn),
                program.arguments(examples),
                dynamic_shapes={"args": program.arguments(sizes)} if examples else None,
            )
        except torch._dynamo.exc.UserError as error:
            raise BackendError(f"torch can't export this for every size: {error}") from error
    _refuse_own_operators(exported)
    _name_weights(exported, tensors)

    def write(path: Path) -> None:
        with path.open("wb") as stream:  # Given a name, torch insists on its own suffix.
            torch.export.save(exported, stream)

    return write


def _examples(program: Program, device: Any) -> tuple[list[Any], list[Any]]:
    """Give an example of each argument, and the dimension that stands for each open size."""
    dimensions: dict[Any, Any] = {}
    examples, sizes = [], []
    for index, spec in enumerate(program.specs):
        own = {}
        for axis, size in enumerate(spec.shape):
            if not isinstance(size, int):
                is_usable = size is not None and size.isascii()
                name = f"{size}_size" if is_usable else f"size_{len(dimensions)}"
                key = (index, axis) if size is None else size
                own[axis] = dimensions.setdefault(key, torch.export.Dim(name, min=1))
        shape = [size if isinstance(size, int) else _EXAMPLE_SIZE for size in spec.shape]
        examples.append(torch.zeros(shape, dtype=FROM_NUMPY[spec.dtype], device=device))
        sizes.append(own)
    return examples, sizes


def _name_weights(exported: Any, tensors: dict[str, Any]) -> None:
    """Put what the function closed over into the state dict, by its path in the Module."""
    names = {_memory(x): name for name, x in reversed(tensors.items()) if _is_usable(name)}
    for spec in exported.graph_signature.input_specs:
        is_constant = spec.kind == InputKind.CONSTANT_TENSOR
        name = is_constant and names.pop(_memory(exported.constants[spec.target]), None)
        if name:
            value, spec.target = exported.constants.pop(spec.target).detach(), name
            if isinstance(tensors[name], torch.nn.Parameter):
                spec.kind = InputKind.PARAMETER
                value = torch.nn.Parameter(value, tensors[name].requires_grad)
            else:
                spec.kind, spec.persistent = InputKind.BUFFER, True
            exported.state_dict[name] = value


def _memory(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _is_usable(name: str) -> bool:
    """The loaded program is an `nn.Module` that has an attribute for each step."""
    taken = {*dir(torch.fx.GraphModule), "training", "meta"}
    steps = name.split(".")
    return all(step and f"_{step}".isidentifier() and step not in taken for step in steps)


def _refuse_own_operators(exported: Any) -> None:
    for module in exported.graph_module.modules():
        for node in module.graph.nodes:
            if getattr(node.target, "namespace", "").startswith("polyarray"):
                raise BackendError(f"torch can't run {node.target} without polyarray")
