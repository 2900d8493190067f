"""Writes a function as a `torch.export` archive."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental import _config

from polyarray import BackendError, get_backend, nest
from polyarray.backend import Array, Program
from polyarray_torch._graphs import RECORDING, Graph
from polyarray_torch._symbolic import SymbolicScope

_EXAMPLE_SIZE = 5


class _Exported(torch.nn.Module):  # type: ignore[misc]
    """A recorded graph, between the nests that it takes and gives."""

    def __init__(self, graph: Any, order: list[int], result: Callable[[Any], Any]) -> None:
        super().__init__()
        self.fn, self._order, self._result = graph, order, result

    def forward(self, *args: Any) -> Any:
        given = dict(zip(self._order, _arrays(args)))
        return self._result(self.fn(*[given[index] for index in range(len(given))]))


def _arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in nest.leaves(tree) if leaf is not None]


def archive(program: Program) -> Callable[[Path], object]:
    """Export the graph that `trace` would record, in which all closed-over tensors are attributes."""
    tensors = [x for x in program.weights.values() if isinstance(x, torch.Tensor)]
    device = tensors[0].device if tensors else "cpu"
    dtypes = [get_backend("torch").native_dtype(spec.dtype) for spec in program.specs]
    results: list[Any] = []

    def flat(arrays: list[Array]) -> list[Array]:
        results.append(program.fn(*program.arguments(arrays)))
        return _arrays(results[-1])

    def result(arrays: list[Array]) -> Any:
        rest = iter(arrays)
        return nest.map(lambda leaf: None if leaf is None else next(rest), results[-1])

    scope = SymbolicScope()
    symbolic = [scope.tensor(x.shape, dtype, device) for x, dtype in zip(program.specs, dtypes)]
    with torch.no_grad():
        graph = _named(Graph(flat, symbolic, "symbolic").module, program.weights)
    _refuse_own_operators(graph)
    order = _arrays(program.arguments(list(range(len(dtypes)))))
    examples, sizes = _examples(program, dtypes, device)
    # Without that setting, torch takes an open size to be neither 0 nor 1.
    with RECORDING, _config.patch(backed_size_oblivious=True):
        exported = torch.export.export(
            _Exported(graph, order, result),
            program.arguments(examples),
            dynamic_shapes={"args": program.arguments(sizes)} if examples else None,
            prefer_deferred_runtime_asserts_over_guards=True,
        )

    def write(path: Path) -> None:
        with path.open("wb") as stream:  # Given a name, torch insists on its own suffix.
            torch.export.save(exported, stream)

    return write


def _examples(program: Program, dtypes: list[Any], device: Any) -> tuple[list[Any], list[Any]]:
    """Give an example of each argument, and the dimension that stands for each open size."""
    dimensions: dict[Any, Any] = {}
    examples, sizes = [], []
    for index, (spec, dtype) in enumerate(zip(program.specs, dtypes)):
        own = {}
        for axis, size in enumerate(spec.shape):
            if not isinstance(size, int):
                is_usable = size is not None and size.isascii()
                name = f"{size}_size" if is_usable else f"size_{len(dimensions)}"
                key = (index, axis) if size is None else size
                own[axis] = dimensions.setdefault(key, torch.export.Dim(name, min=0))
        shape = [size if isinstance(size, int) else _EXAMPLE_SIZE for size in spec.shape]
        examples.append(torch.zeros(shape, dtype=dtype, device=device))
        sizes.append(own)
    return examples, sizes


def _named(module: Any, weights: dict[str, Any]) -> Any:
    """Give the graph's tensors the names that they have in the Module, where torch allows."""
    names = {id(x): name for name, x in reversed(weights.items()) if _is_usable(name, module)}
    attributes = {}
    for node in module.graph.find_nodes(op="get_attr"):
        value = getattr(module, node.target)
        node.target = names.get(id(value), node.target)
        attributes[node.target] = value
    return torch.fx.GraphModule(attributes, module.graph)


def _is_usable(name: str, module: Any) -> bool:
    steps = name.split(".")
    return all(f"_{step}".isidentifier() and step and not hasattr(module, step) for step in steps)


def _refuse_own_operators(module: Any) -> None:
    for node in module.graph.nodes:
        if getattr(node.target, "namespace", "").startswith("polyarray"):
            raise BackendError(f"torch can't export {node.target} without polyarray")
