"""Compiles a graph with Inductor: at once, or when replaying it has cost as much as that will.

The compiler runs in the caller's thread, since it patches torch for the whole process while it
works. So nothing is left running at an exit, a fork or an interrupt.
"""

import collections
import contextlib
import math
import os
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from polyarray import BackendError
from polyarray.backend import Array
from polyarray_torch import _bounds, _private
from polyarray_torch._modes import casting
from polyarray_torch._operands import tensors_in
from polyarray_torch._precise import precise
from polyarray_torch._replay import copied, is_elementwise, is_view

Function = Callable[..., Any]

# Rough costs in seconds. No clock is asked, so that every run switches at the same call.
_TO_COMPILE, _TO_COMPILE_A_NODE = 8.0, 0.02
_TO_CALL_COMPILED, _TO_REPLAY_A_NODE, _TO_WRITE_A_BYTE = 12e-6, 2e-6, 1e-10

_TRIALS = 8
_NOISE = 1.05
_PARENT = os.getpid()
_AS_REPLAYED = {"joint_graph_constant_folding": False, "emulate_precision_casts": True}
"""Or `x * 0` would hide a NaN, and `x.half().float()` would round nothing."""


def compiled(module: Any) -> Function:
    """Give a function that does what the graph does, for tensors in C order."""
    likes = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    # A forked process has Inductor's pool without its threads, and would wait for ever.
    options = _AS_REPLAYED | ({} if os.getpid() == _PARENT else {"compile_threads": 1})
    with (
        _private.without_dispatch_modes(),
        torch.inference_mode(False),
        torch.no_grad(),
        casting({}),
    ):
        examples = [torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in likes]
        own = precise(copied(module))  # Inductor changes its graph.
        guarded, checks = _bounds.guarded(own, examples)
        try:
            return _bounds.checking(_private.inductor(guarded, examples, options), checks)
        except Exception as error:
            raise BackendError(
                f"torch can't compile this function ({str(error).partition(chr(10))[0]}); "
                "leave out fuse=True to let pa.jit run it without a compiler"
            ) from error


def calls_to_pay(module: Any) -> int | None:
    """Estimate how many calls it takes for fusing to save its own cost, if it saves anything."""
    nodes = [node for node in module.graph.nodes if node.op == "call_function"]
    fused = [node for node in nodes if is_elementwise(node) or is_view(node)]
    results = tensors_in([node.meta.get("val") for node in fused if not is_view(node)])
    written = sum(x.nbytes for x in results if x.device.type == "cpu")
    saving = len(fused) * _TO_REPLAY_A_NODE + written * _TO_WRITE_A_BYTE - _TO_CALL_COMPILED
    cost = _TO_COMPILE + len(nodes) * _TO_COMPILE_A_NODE
    return math.ceil(cost / saving) if saving > 0 else None


class Switch:
    """Replays a graph for some calls, then tries it compiled, and keeps the quicker of the two.

    `use` is told each function that is to be called from then on. The graph must have no effects,
    since a call may run it both ways.
    """

    def __init__(
        self, replay: Function, compile: Callable[[], Function], use: Callable[[Function], None]
    ) -> None:
        self._replay, self._compile, self._use = replay, compile, use
        self._once = threading.Lock()

    def start(self, calls: int, may_repeat: bool = True) -> None:
        """Without `may_repeat`, a call that fails is not run again, as a collective must not be."""
        self._may_repeat = may_repeat
        self._use(_timed(self._replay, calls, self._try_compiled))

    def _try_compiled(self, to_beat: float) -> None:
        if torch.are_deterministic_algorithms_enabled():  # Or a resumed run would round otherwise.
            return
        if not self._once.acquire(blocking=False):  # Another thread has come first.
            return
        self._use(self._replay)
        # Nobody asked for the compiler, so neither its absence nor its remarks are their concern.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            self._fused = self._compile()

            def choose(seconds: float) -> None:
                self._use(self._run_fused if seconds < to_beat * _NOISE else self._replay)

            self._use(_timed(self._run_fused, _TRIALS, choose))

    def _run_fused(self, *inputs: Array) -> Any:
        try:
            return self._fused(*inputs)
        except Exception:  # The replay raises what it always has, or shows that it is the better.
            if not self._may_repeat:
                raise
        outputs = self._replay(*inputs)
        self._use(self._replay)
        return [output.clone() for output in outputs]  # They may share what the others don't.


def _timed(function: Function, calls: int, then: Callable[[float], None]) -> Function:
    """Wrap a function so that after so many calls, `then` gets the best time of the last few."""
    times, left = collections.deque[float](maxlen=_TRIALS), calls

    def timed(*inputs: Array) -> Any:
        nonlocal left
        start = time.perf_counter()
        outputs = function(*inputs)
        times.append(time.perf_counter() - start)
        left -= 1
        if left <= 0:
            left = calls
            then(min(times))
        return outputs

    return timed
