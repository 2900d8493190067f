"""Makes a `backward()` fail where it would miss the gradient through a transformed call.

A result that depends on a tensor that requires a gradient gets a history of one step, which holds
none of the call's work, and which refuses when `backward()` arrives.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NoReturn

import torch

from polyarray import BackendError
from polyarray.backend import Array, Options
from polyarray_torch._adapter import adapted
from polyarray_torch._dtypes import is_inexact
from polyarray_torch._operands import tensors_in
from polyarray_torch._replay import is_view, writes

_ATEN = torch.ops.aten
_SHAPED_LIKE = {
    *[_ATEN.empty_like, _ATEN.zeros_like, _ATEN.ones_like, _ATEN.full_like, _ATEN.rand_like],
    *[_ATEN.new_empty, _ATEN.new_zeros, _ATEN.new_ones, _ATEN.new_full, _ATEN.randn_like],
}

_MISSED = (
    "backward() would miss the gradient through a result of pa.jit, pa.vmap, pa.trace or a "
    "derivative; to let it flow, give the transform history=True, or wrap a derivative in "
    "pa.jit(..., history=True); if the result is only data, as a recorded action is, give "
    "history=False or detach it"
)

derivatives_taken: ContextVar[list[None] | None] = ContextVar("polyarray_torch_taken", default=None)
"""Gains an item for each derivative that a function takes while it is recorded."""


class History:
    """What becomes of autograd's history in the calls of one transformed function."""

    def __init__(self, options: Options) -> None:
        self._choice, self.held = options.history, options.held
        self._last: tuple[Sequence[Array], list[Array]] | None = None

    def mode(self) -> Literal["flows", "guarded"] | None:
        if self._choice is False or not torch.is_grad_enabled():
            return None
        return "flows" if self._choice or adapted.get() else "guarded"

    def guard(
        self,
        outputs: list[Array],
        chosen: list[int],
        sources: Sequence[Array],
        acts: bool = False,
    ) -> list[Array]:
        """Give some outputs the step that refuses, in place of their history from `sources`.

        `acts` tells that the call was given an observation in host memory.
        """
        last = self._last
        if not sources:
            self._last = None
            return outputs
        is_alike = last is not None and len(last[0]) == len(sources)
        if last is None or not (is_alike and all(map(operator.is_, last[0], sources))):
            last, is_alike = (sources, []), False
            self._last = last if all(x.is_leaf for x in sources) else None
        spare = last[1]
        for index in chosen:
            plain = outputs[index]
            try:
                guarded = spare.pop()
            except IndexError:  # Making a step takes as long as a small call, so it makes many.
                guarded, *more = _cut(len(chosen) + 64 * is_alike, *_ends(sources))
                spare += more
            guarded.data, outputs[index] = plain, guarded
            if acts:
                # The environment needs its values. A pickle must not have the way to them.
                guarded.__dict__ = {"numpy": plain.numpy, "__getstate__": dict}
        return outputs


class _Cut(torch.autograd.Function):  # type: ignore[misc]
    """Gives blank tensors that have this step for their history, to be filled with results."""

    @staticmethod
    def forward(ctx: Any, count: int, *sources: Array) -> tuple[Array, ...]:
        ctx.set_materialize_grads(False)
        ctx.is_cut = True
        return tuple(torch.unbind_copy(torch.empty(count, device="cpu")))

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> NoReturn:
        raise BackendError(_MISSED)


# No transform is running, and the search for their tensors in `apply` takes as long as the rest.
_cut = super(torch.autograd.Function, _Cut).apply


def _ends(sources: Sequence[Array]) -> list[Array]:
    """Give what a cut must lead to. Past an earlier cut that is leaves, so that no chain grows."""
    ends, past = {}, dict[Any, bool]()
    for source in sources:
        if source.grad_fn not in past:  # The results of one call share a step.
            steps = _steps([source])
            past[source.grad_fn] = is_chain = any(hasattr(step, "is_cut") for step in steps)
            ends.update({id(x): x for x in _leaves(steps) if is_chain})
        if not past[source.grad_fn]:
            ends[id(source)] = source
    return list(ends.values())


def _steps(tensors: Iterable[Array]) -> list[Any]:
    queue = [x.grad_fn for x in tensors if x.grad_fn is not None]
    seen = set(queue)
    for step in queue:
        for earlier, _ in step.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                queue.append(earlier)
    return queue


def _leaves(steps: list[Any]) -> list[Array]:
    return [step.variable for step in steps if hasattr(step, "variable")]


def sources_of(outputs: list[Array]) -> list[Array]:
    """List the leaves with a gradient that some tensors lead back to, past any stand-ins."""
    leaves = _leaves(_steps(outputs)) + [x for x in outputs if x.requires_grad and x.is_leaf]
    found = [vars(x).get("stands_for", x) for x in leaves]
    return [x for x in found if x.requires_grad]


def refuse_reentrant(outputs: Iterable[Array]) -> None:
    if any(step.name() == "CheckpointFunctionBackward" for step in _steps(outputs)):
        raise BackendError(
            "no derivative can be taken through torch.utils.checkpoint with use_reentrant=True, "
            "which only backward() supports; pass use_reentrant=False, or use pa.remat"
        )


def stand_in(copy: Array, original: Array) -> Array:
    """Make a detached copy require a gradient, and note what it stands for."""
    copy.stands_for = original
    return copy.requires_grad_()


class Dependence:
    """Says which outputs of a recorded graph have a gradient for which of its tensors."""

    def __init__(
        self, module: Any, constants: list[Array], held: Collection[int], is_derived: bool
    ) -> None:
        # Autograd detaches what it saves, so only without it does a `detach` stop a gradient.
        stops = _SHAPED_LIKE if is_derived else {*_SHAPED_LIKE, _ATEN.detach}
        inputs = module.graph.find_nodes(op="placeholder")
        bits = {node: 1 << index for index, node in enumerate(inputs)}
        others = {id(x): 1 << index for index, x in enumerate(constants, len(inputs))}
        for node in module.graph.nodes:
            if node.op == "get_attr":
                bits[node] = others.get(id(getattr(module, node.target)), 0)
            elif node.op == "call_function" and _may_have_gradient(node, stops):
                bits[node] = _union(bits.get(x, 0) for x in node.all_input_nodes)
                if writes(node):
                    _write_through(node, bits)
        ends = module.graph.output_node().args[0]
        self._masks = [0 if i in held else bits.get(node, 0) for i, node in enumerate(ends)]
        used = _union(self._masks)
        self._used = [i for i in range(len(inputs) + len(constants)) if used >> i & 1]

    def find(self, tensors: list[Array]) -> tuple[list[int], Callable[[list[Array]], Any]]:
        """List the outputs that depend on tensors with a gradient, and give a way to pick those."""
        found = [index for index in self._used if tensors[index].requires_grad]
        mask = _union(1 << index for index in found)
        pick = operator.itemgetter(*found, found[0]) if found else operator.itemgetter(slice(0))
        return [index for index, own in enumerate(self._masks) if own & mask], pick


def _union(masks: Iterable[int]) -> int:
    found = 0
    for mask in masks:
        found |= mask
    return found


def _may_have_gradient(node: Any, stops: Collection[Any]) -> bool:
    return getattr(node.target, "overloadpacket", None) not in stops and any(
        is_inexact(x) for x in tensors_in(node.meta.get("val"))
    )


def _write_through(node: Any, bits: dict[Any, int]) -> None:
    """What is written to a view reaches the tensors that it is a view of."""
    target = node
    while target.args and isinstance(target.args[0], torch.fx.Node):
        if target is not node and not is_view(target):
            break
        target = target.args[0]
        bits[target] = bits.get(target, 0) | bits[node]
