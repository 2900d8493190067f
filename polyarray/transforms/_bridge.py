"""Calls a function of one framework with the arrays of another, and carries gradients back."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._errors import BackendError, ConversionError, Path, format_path, located
from polyarray._tree import Loan, Slot, Static, engine, has_dict, introduce, outside_loan, paths
from polyarray.backend import (
    Array,
    Backend,
    BackendLike,
    FlatFunction,
    HostArray,
    Options,
    Spec,
    adopt,
    cast,
    dtype_of,
    get_backend,
    host_backend,
    host_values,
    is_inexact,
    is_traced,
    move,
    on_one_device,
    owner,
    place_with,
)
from polyarray.state import backend_of
from polyarray.transforms._binding import Binder, Call
from polyarray.transforms._flat import FlatCall, Frame, converted
from polyarray.transforms._reach import Reach, Walker
from polyarray.transforms._transients import refuse_transients
from polyarray.transforms._wrapping import standing_for

_COMPARED_VALUES = 1024
_CLOSED = "closed over"


def bridge(fn: Callable[..., Any], backend: BackendLike) -> Callable[..., Any]:
    """Let a function that is written for `backend` be called with another framework's arrays.

    The results are in the arguments' framework and on their device. First-order gradients flow
    back to the arguments, and to the caller's Variables that it closes over.

    >>> x = torch.tensor(0.0, requires_grad=True)
    >>> pa.bridge(jnp.sin, "jax")(x).backward()
    >>> x.grad
    tensor(1.)
    """
    home, bind = get_backend(backend), Binder(list)  # Only the arguments say who calls.
    reach = Reach(Walker(fn))

    @standing_for(fn)
    def bridged(*args: Any, **kwargs: Any) -> Any:
        arguments = bind(args, kwargs)
        if arguments.layout.has_modules:
            walk = functools.partial(Reach(reach.walker).table, arguments.node, arguments.leaves)
            refuse_transients(arguments.tree, walk, "in pa.bridge")
        caller, function = arguments.backend, fn
        slots = [] if caller is home or not caller._offers("vjp") else _parameters(reach, caller)
        if slots:
            closed = [x.value.value if x.role == "trainable" else x.value for x in slots]
            arguments = bind(args, {**kwargs, _CLOSED: closed})
            function = functools.partial(_lending, fn, slots)
        flat = FlatCall(function, arguments.frame(), home)
        if caller is home:
            outputs = flat(arguments.arrays)
            return flat.output.fill(outputs)
        call = _Call(flat, arguments, home, [x.path for x in slots if x.role == "array"])
        with outside_loan():  # The function runs again at each call, outside any trace.
            outputs = caller.call_foreign(call, arguments.arrays)
        frame = call.promised or flat.output
        if any(map(is_traced, outputs)):
            introduce(frame.node, caller)  # The caller's own transform may be given the result.
        return frame.fill(outputs)

    vars(bridged)["runs_apart"] = True  # A trace need not watch what it reads.
    return bridged


def _parameters(reach: Reach, caller: Backend) -> list[Slot]:
    """List the caller's parameters that the function closes over."""
    table = reach.table(*reversed(engine().flatten((), None)))
    if not any(backend_of(sample) is caller for sample in table.samples):
        return []
    held = [x for x in table.slots if x.role == "trainable" and x.first is None]
    bare = [x for x in table.slots if x.role == "array" and owner(type(x.value)) is caller]
    bare = [x for x in bare if getattr(x.value, "requires_grad", getattr(x.value, "trainable", 0))]
    return [x for x in held if owner(type(x.value.value)) is caller] + bare


def _lending(fn: Callable[..., Any], slots: list[Slot], /, *args: Any, **kwargs: Any) -> Any:
    with Loan({id(x.value): array for x, array in zip(slots, kwargs.pop(_CLOSED))}).running():
        return fn(*args, **kwargs)


class _Call:
    """The `ForeignCall` that the caller's backend is handed."""

    def __init__(self, flat: FlatCall, arguments: Call, home: Backend, bare: list[Path]) -> None:
        self._bare = bare
        self._flat, self._frame, self._home = flat, arguments.frame(), home
        self._caller = caller = arguments.backend
        self._inputs = []
        for index, array in enumerate(arguments.arrays):
            try:
                self._inputs.append((caller.shape(array), dtype_of(array, caller)))
            except ConversionError as error:
                raise located(error, self._frame.path(index)) from None
        self._output_dtypes: list[Any] = []
        self.promised: Frame | None = None
        """The frame of the results, if a trace had to know it before any values."""

    def _to_home(self, arrays: list[Array]) -> list[Array]:
        conversion = functools.partial(move, target=self._home)
        return converted(
            list(arrays), [(i, conversion) for i in range(len(arrays))], self._frame.path
        )

    def _to_caller(self, outputs: list[Array], inputs: list[Array]) -> list[Array]:
        """Bring results back to the arguments' device, since the function may run on another."""
        caller = self._caller
        moved = [move(output, caller, copy=caller.mutable or None) for output in outputs]
        if not inputs or not on_one_device(inputs, caller):
            return moved
        return [place_with(output, caller, inputs[0]) for output in moved]

    def run(self, arrays: list[Array]) -> list[Array]:
        return self._to_caller(self._flat(self._to_home(arrays)), arrays)

    def vjp(self, arrays: list[Array]) -> tuple[list[Array], FlatFunction]:
        if not self._has_gradients():
            return self.run(arrays), lambda cotangents: self.host_pullback()(cotangents)
        outputs, pullback = self._vjp(arrays, self._caller)
        return self._to_caller(outputs, arrays), pullback

    def _vjp(self, arrays: list[Array], target: Backend) -> tuple[list[Array], FlatFunction]:
        home = self._home
        wanted = [i for i, (_, dtype) in enumerate(self._inputs) if is_inexact(dtype)]
        outputs, pullback = home.vjp(self._flat, self._to_home(arrays), wanted, Options())

        def pull(cotangents: list[Array]) -> list[Array]:
            if self._bare:
                raise BackendError(
                    f"the bridged function closes over {format_path(self._bare[0])}, which would "
                    "get no gradient; pass it as an argument, or hold it in a pa.variable"
                )
            given = [
                place_with(cast(cotangent, dtype, home), home, output)
                if is_inexact(dtype := dtype_of(output, home))
                else None
                for output, cotangent in zip(outputs, cotangents)
            ]
            found = dict(zip(wanted, pullback(given)))
            return [
                place_with(cast(found[index], dtype, target), target, array)
                if index in found
                else target.xp.zeros_like(array)
                for index, (array, (_, dtype)) in enumerate(zip(arrays, self._inputs))
            ]

        return outputs, pull

    def _has_gradients(self) -> bool:
        return type(self._home).vjp is not Backend.vjp

    def specs(self) -> list[Spec]:
        if any(shape is None for shape, _ in self._inputs):
            raise BackendError("a bridged function needs the rank of each argument to be known")
        specs = self._probe(2)
        if any(not isinstance(size, int) for shape, _ in self._inputs for size in shape or ()):
            # A size that follows the unknown ones is itself unknown.
            specs = [
                Spec(tuple([m if m == n else None for m, n in zip(a.shape, b.shape)]), a.dtype)
                for a, b in zip(specs, self._probe(3))
            ]
        self._refuse_new_objects()
        self.promised = self._flat.output
        self._output_dtypes = [spec.dtype for spec in specs]
        return specs

    def _refuse_new_objects(self) -> None:
        """A callback gives only arrays, so any other result must be the same at each call."""
        first = self._flat.output
        if not any(has_dict(type(leaf)) for leaf in first.statics):
            return
        self._probe(2)
        for path, old, new in zip(paths(first.node), first.statics, self._flat.output.statics):
            if has_dict(type(old)) and Static(old) != Static(new):
                text = (
                    f"a bridged function made a {type(old).__name__}, which can't leave a trace; "
                    "return a dict of just the arrays that you need"
                )
                raise located(BackendError(text), ("result", *path))

    def _probe(self, unknown_size: int) -> list[Spec]:
        """Find the results' shapes by tracing or, if the function needs values, with zeros."""
        home = self._home
        inputs = [
            Spec(tuple([n if isinstance(n, int) else unknown_size for n in shape or ()]), dtype)
            for shape, dtype in self._inputs
        ]
        found: list[list[Spec]] = []

        def note(arrays: list[Array]) -> list[Array]:
            outputs = self._flat(arrays)
            shapes = [home.shape(output) for output in outputs]
            if all(s is not None and all(isinstance(n, int) for n in s) for s in shapes):
                dtypes = [self._caller.narrow(dtype_of(y, home)) for y in outputs]
                found.append([Spec(shape or (), dtype) for shape, dtype in zip(shapes, dtypes)])
            return outputs

        with contextlib.suppress(Exception):  # A real fault is raised again by the second try.
            home.trace(note, inputs, Options())
        if not found:
            with np.errstate(all="ignore"):
                note([adopt(np.zeros(spec.shape, spec.dtype), home) for spec in inputs])
        return found[0]

    def run_on_host(self, arrays: list[HostArray]) -> list[HostArray]:
        outputs = self._flat(self._to_home([np.asarray(array) for array in arrays]))
        if self.promised is not None and self._flat.output.key() != self.promised.key():
            raise BackendError(
                "a bridged function's results changed in structure or in a Python value since it "
                "was traced; return arrays"
            )
        return [cast(y, dtype, host_backend()) for y, dtype in zip(outputs, self._output_dtypes)]

    def host_pullback(self) -> FlatFunction:
        if not self._has_gradients():
            raise BackendError(
                f"no gradient can pass through a bridged {self._home.name} function, since "
                f"{self._home.name} has no automatic differentiation"
            )
        return self._pull_on_host

    def _pull_on_host(self, arrays: list[HostArray]) -> list[HostArray]:
        """Run the function again for its pullback, which a compiled graph has no way to keep."""
        hosts, count = [np.asarray(array) for array in arrays], len(self._inputs)
        outputs, pullback = self._vjp(hosts[:count], host_backend())
        for now, before in zip(outputs, hosts[count:]):
            if not _look_alike(host_values(now), before):
                raise BackendError(
                    "a bridged function gave other values when it was run again for its gradient; "
                    "under a trace it must be deterministic, so pass any noise in as an argument"
                )
        return pullback(hosts[count + len(outputs) :])

    def refuse(self) -> Exception:
        return BackendError(
            "only first-order, reverse-mode gradients pass through pa.bridge; write the function "
            "for the caller's framework to take any other"
        )


def _look_alike(now: HostArray, before: HostArray) -> bool:
    """Compare a sample of the values, allowing for sums that a GPU adds up in another order."""
    if now.shape != before.shape:
        return False
    step = max(1, now.size // _COMPARED_VALUES)
    a, b = [x.reshape(-1)[::step].astype(np.complex128) for x in (now, before)]
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(
        np.allclose(a, b, rtol=0, atol=scale * (1e-4 if now.itemsize > 2 else 2e-2), equal_nan=True)
    )
