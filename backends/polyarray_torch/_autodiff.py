"""Reverse-mode derivatives of functions of flat lists of tensors."""

import functools
from collections.abc import Collection
from typing import Any

import torch

from polyarray import BackendError
from polyarray.backend import CUTS_A_GRADIENT, Array, FlatFunction, Options, Pullback
from polyarray_torch._adapter import adapted
from polyarray_torch._dtypes import is_inexact
from polyarray_torch._history import (
    History,
    derivatives_taken,
    refuse_reentrant,
    sources_of,
    stand_in,
)
from polyarray_torch._memory import apart, shared, without_writes
from polyarray_torch._modes import differentiating, is_nested, is_recording, is_traced, transforms
from polyarray_torch._operands import tensors_in
from polyarray_torch._private import engine
from polyarray_torch._syntax import Operators

_CONSTRUCTORS = (torch.asarray, torch.as_tensor, torch.tensor)
_READERS = (
    torch.Tensor.item,
    torch.Tensor.tolist,
    torch.Tensor.__float__,
    torch.Tensor.__complex__,
)
_LOOKUPS = (torch.nn.functional.embedding, torch.nn.functional.embedding_bag)
_WATCHED = frozenset([*_CONSTRUCTORS, *_READERS, *_LOOKUPS])


class KeepsGradients(Operators):
    """Steps in where torch would turn a differentiated tensor into a constant."""

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if fn in _WATCHED and args and torch.is_grad_enabled():
            if fn in _LOOKUPS:  # Gradients are dense, and a sparse one passes through few steps.
                kwargs = {**kwargs, "sparse": False}
            elif fn in _READERS and args[0].requires_grad and is_traced(args[0]):
                raise BackendError(CUTS_A_GRADIENT)
            elif isinstance(args[0], (list, tuple)) and (
                tensors := list(filter(is_inexact, tensors_in(args[0])))
            ):
                return _stacked(args[0], tensors, *args[1:], **kwargs)
        return super().__torch_function__(fn, types, args, kwargs)


def _stacked(
    items: Any, tensors: list[Array], dtype: Any = None, device: Any = None, **_: Any
) -> Array:
    """Build what torch's constructors would, which read the tensors in a list as numbers."""
    dtype = dtype or functools.reduce(torch.promote_types, [x.dtype for x in tensors])

    def build(item: Any) -> Array:
        if isinstance(item, (list, tuple)):
            return torch.stack([build(part) for part in item])
        array = torch.as_tensor(item, dtype=dtype, device=device or tensors[0].device)
        return array.reshape(()) if array.numel() == 1 and isinstance(item, torch.Tensor) else array

    return build(items)


def vjp(
    fn: FlatFunction, arrays: list[Array], wanted: list[int], options: Options
) -> tuple[list[Array], Pullback]:
    if options.is_loss and _is_only_recorded():
        return _recorded_vjp(fn, arrays, wanted)
    if _keeps_history():
        return nested_vjp(functools.partial(_watched, fn), arrays, wanted)
    history = History(options)
    if options.is_loss and wanted:
        return _gradient(history, fn, arrays, wanted, options.drops_loss)
    outputs, sources = _forward(fn, arrays, wanted)
    outer = _outer(outputs, arrays)

    def pull(cotangents: list[Array | None]) -> list[Array]:
        if is_nested():
            return _gradients(outputs, cotangents, sources, True)
        given = [c for c in cotangents if c is not None]
        found = _gradients(outputs, cotangents, sources, False)
        earlier = outer + [c for c in given if c.requires_grad]
        return _guarded(history, apart(found, shared(given, found)), earlier, history.held())

    return _results(history, outputs, outer), pull


def _outer(outputs: list[Array], arrays: list[Array]) -> list[Array]:
    """List the tensors whose own gradients would pass through a derivative."""
    if not torch.is_grad_enabled():
        return []
    given = [x for x in arrays if x.requires_grad]
    return given or sources_of(outputs)


def _results(history: History, outputs: list[Array], outer: list[Array]) -> list[Array]:
    # Copies, since an output may be an argument, or something that the pullback needs.
    still = [index for index, output in enumerate(outputs) if not output.requires_grad]
    return _guarded(history, [output.detach().clone() for output in outputs], outer, still)


def _guarded(
    history: History, results: list[Array], outer: list[Array], but: Collection[int]
) -> list[Array]:
    chosen = [index for index in range(len(results)) if index not in but]
    return (
        history.guard(results, chosen, outer) if chosen and history.mode() == "guarded" else results
    )


def _is_only_recorded() -> bool:
    """Tell whether one of our traces is running, through which no outer gradient will pass."""
    is_ours = derivatives_taken.get() is not None and is_recording()
    return is_ours and not (torch.is_grad_enabled() or differentiating.get() or transforms())


def _recorded_vjp(
    fn: FlatFunction, arrays: list[Array], wanted: list[int]
) -> tuple[list[Array], Pullback]:
    """Libraries such as transformers look for fake tensors, which torch.func's wrappers hide."""
    if (taken := derivatives_taken.get()) is not None:
        taken.append(None)
    outputs, sources = _forward(fn, arrays, wanted)
    return [x.detach() for x in outputs], lambda seeds: _gradients(outputs, seeds, sources, False)


def _keeps_history() -> bool:
    return is_nested() or (adapted.get() and torch.is_grad_enabled())


def _watched(fn: FlatFunction, arrays: list[Array]) -> list[Array]:
    def keeping(inputs: list[Array]) -> list[Array]:
        with KeepsGradients():
            return fn(inputs)

    return without_writes(keeping, arrays)


def _forward(
    fn: FlatFunction, arrays: list[Array], wanted: list[int]
) -> tuple[list[Array], list[Array]]:
    """Give the outputs and their sources by plain autograd, in a third of torch.func's time."""
    if not torch.is_grad_enabled():
        with torch.inference_mode(False), torch.enable_grad():
            return _forward(fn, arrays, wanted)
    # Copies of the others, so that a function that writes to one fails without harming it.
    inputs: list[Any] = [None] * len(arrays)
    for index in wanted:
        array = arrays[index]
        inputs[index] = stand_in(array.clone() if array.is_inference() else array.detach(), array)
    inputs = [array.detach().clone() if x is None else x for x, array in zip(inputs, arrays)]
    sources = [inputs[index] for index in wanted]
    token = differentiating.set(True)
    try:
        return _watched(fn, inputs), sources
    finally:
        differentiating.reset(token)


def nested_vjp(
    fn: FlatFunction, arrays: list[Array], wanted: list[int]
) -> tuple[list[Array], Pullback]:
    if torch.compiler.is_dynamo_compiling():  # It can't take up again in the middle of torch.func.
        return torch.compiler.disable(nested_vjp)(fn, arrays, wanted)  # type: ignore[no-any-return]
    tracked: list[Array] = []
    if (taken := derivatives_taken.get()) is not None:
        taken.append(None)

    def of_wanted(chosen: list[Array]) -> tuple[Array, list[Array]]:
        replaced = dict(zip(wanted, chosen))
        outputs = fn([replaced[i] if i in replaced else x.clone() for i, x in enumerate(arrays)])
        tracked.extend([*chosen, *outputs])
        return torch.zeros(()), outputs

    # A view shows a tensor to the body of an enclosing loop, which may have closed over it.
    primals = [arrays[index].view_as(arrays[index]) for index in wanted]
    with torch.enable_grad():  # Or an LSTM's kernel keeps nothing for its backward pass.
        outputs = torch.func.vjp(of_wanted, primals, has_aux=True)[2]
    # torch.func's own pullback needs a cotangent for every output, and zeros can turn into NaN.
    sources, ends = tracked[: len(wanted)], tracked[len(wanted) :]
    return outputs, lambda cotangents: _gradients(
        ends, cotangents, sources, torch.is_grad_enabled()
    )


def _gradients(
    outputs: list[Array], cotangents: list[Any], sources: list[Array], keeps_history: bool
) -> list[Array]:
    given = [(y, c) for y, c in zip(outputs, cotangents) if c is not None and y.requires_grad]
    found = [None] * len(sources)
    if given and sources:
        ends, seeds = zip(*given)
        run = functools.partial(torch.autograd.grad, allow_unused=True)
        found = _backward(run, ends, sources, seeds, True, keeps_history)
    return _dense(found, sources)


def _backward(run: Any, ends: tuple[Array, ...], *rest: Any) -> Any:
    """A reentrant checkpoint hides its weights, so a pass fails there or never gets to it."""
    try:
        found = run(ends, *rest)
    except RuntimeError:
        refuse_reentrant(ends)
        raise
    if any(x is None for x in found):
        refuse_reentrant(ends)
    return found


def _dense(gradients: list[Any], sources: list[Array]) -> list[Array]:
    return [
        torch.zeros_like(x) if g is None else g if g.layout is torch.strided else g.to_dense()
        for x, g in zip(sources, gradients)
    ]


def _gradient(
    history: History, fn: FlatFunction, arrays: list[Array], wanted: list[int], drops_loss: bool
) -> tuple[list[Array], Pullback]:
    outputs, sources = _forward(fn, arrays, wanted)
    loss, outer = outputs[0], _outer(outputs, arrays)

    def pull(cotangents: list[Array | None]) -> list[Array]:
        found = [None] * len(sources)
        if loss.requires_grad:
            # The checks of `torch.autograd.grad` take a fifth of the time for a small model.
            rest = (cotangents[0],), False, False, tuple(sources), True, False
            found = _backward(engine.run_backward, (loss,), *rest)
        found = _dense(found, sources)
        return _guarded(history, apart(found, shared([], found)), outer, history.held())

    rest = outputs[drops_loss:]
    return outputs[:drops_loss] + (rest and _results(history, rest, outer)), pull
