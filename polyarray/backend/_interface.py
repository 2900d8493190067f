"""What a backend supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from polyarray._errors import BackendError
from polyarray.backend._groups import Group, Meeting
from polyarray.backend._guests import Guest, Program
from polyarray.backend._models import Models
from polyarray.backend._nest import Nest
from polyarray.backend._types import (
    Array,
    DType,
    FlatFunction,
    ForeignCall,
    HostArray,
    Options,
    Pullback,
    Spec,
)


class Backend(ABC):
    """One framework's arrays, one at a time or in flat lists.

    `name`, `xp` and the eight abstract methods are required. Making a backend must run no
    operation and list no devices. An array is *traced* if it stands for values that a transform
    keeps to itself, as one that is being compiled, mapped or differentiated does.
    """

    name: str
    """The framework's import name, which is also the name of the entry point."""
    xp: Any
    """The Array API namespace. `take` of a traced index out of range never gives another row."""
    mutable: bool = True
    """Whether an array's memory can be written through the framework."""
    alignment: int = 1
    """The alignment in bytes, 64 at most, of memory that `from_host` can share."""
    strided: bool = False
    """Whether `from_host` can share memory that has positive strides but is not in C order."""
    variable_types: tuple[type, ...] = ()
    """The array types that optimizers hold on to. With any, override `variable` and `assign`."""
    placeholder_types: tuple[type, ...] = ()
    """Types besides arrays that have a shape and a dtype, as what `placeholders` gives may."""
    nest: Nest | None = None
    """The framework's containers, if it has a registry of them."""
    models: Models = Models()
    """The framework's own models, for a Module that holds one."""
    kernels: Any = None
    """A namespace of quicker ways to what the core can do with `xp`. See `Kernels`."""
    jit_takes_host: bool = False
    """Whether what `jit` gives also takes NumPy arrays of stored dtypes that nothing else holds.

    They go to the device of the other arrays. It is read once for each value of `modes`.
    """

    def __repr__(self) -> str:
        return f"<polyarray backend {self.name!r}>"

    # Arrays

    @abstractmethod
    def is_array_type(self, cls: type) -> bool:
        """Tell whether instances of `cls` are this framework's arrays, traced ones included."""

    @abstractmethod
    def numpy_dtype(self, native: Any) -> DType | None:
        """Translate one of the framework's dtypes. Anything else gives `None`."""

    @abstractmethod
    def native_dtype(self, dtype: DType) -> Any:
        """Translate a NumPy dtype, or give `None` if the framework lacks it."""

    def narrow(self, dtype: DType) -> DType:
        """Give the dtype in which values of `dtype` are now stored. The core checks they fit."""
        return dtype

    def shape(self, array: Array, usable: bool = False) -> tuple[Any, ...] | None:
        """Give the shape, or `None` for an unknown rank. An unknown size is any non-integer.

        With `usable`, it is one that `is_size` accepts, and that `xp.reshape` takes.
        """
        return tuple(array.shape)

    def is_size(self, value: Any) -> bool:
        """Tell whether a value stands for a size that `trace` leaves open."""
        return False

    @abstractmethod
    def to_host(self, array: Array) -> tuple[HostArray, bool]:
        """Give the values of an array that isn't traced, as a view if possible, and whether it is.

        The core copies the result or makes it read-only as needed. A result that is not a view
        must be read-only unless nothing else holds it.
        """

    @abstractmethod
    def from_host(self, host: HostArray) -> Array:
        """Make a CPU array that takes over `host`'s memory, without a copy if possible.

        The core has checked the dtype, the byte order, `alignment` and `strided`.
        """

    def to_dlpack(self, array: Array) -> Any:
        """Give a DLPack producer for an array on an accelerator.

        Its memory must be computed, in C order and aligned to 64 bytes. Otherwise give `None`,
        and the array goes through the host.
        """
        return None

    def from_dlpack(self, producer: Any) -> Array:
        """Make an array that shares the memory of another backend's `to_dlpack`, or raise."""
        return self.xp.from_dlpack(producer)

    def explain(self, subject: DType | type | Exception) -> str | None:
        """Give the words for an error that only this framework has, or else `None`.

        For a dtype, say how to stop `narrow` from narrowing it. For a type that holds data but is
        no array, as a ragged tensor's, say how to get an array: `convert` then refuses it. For an
        exception from a transformed function, give the message to raise in its place.
        """
        return None

    # Devices

    @abstractmethod
    def devices(self) -> dict[str, Any]:
        """Map names such as `"cpu:0"` and `"gpu:1"` to devices, the default of a kind first."""

    @abstractmethod
    def device(self, array: Array) -> Any:
        """Give the framework's device or sharding of an array.

        It must give `None` for a traced array, and only then: that is how the core knows one.
        """

    def device_name(self, device: Any) -> str | None:
        """Name one of the framework's devices. A sharding, or anything else, gives `None`."""
        return next((name for name, known in self.devices().items() if known == device), None)

    def is_committed(self, array: Array) -> bool:
        """Tell whether work on an array stays on its device, rather than going to a default one."""
        return True

    @abstractmethod
    def to_device(self, array: Array, device: Any, copy: bool) -> Array:
        """Move an array, traced or not, and keep its gradient. With `device=None` it stays put.

        With `copy`, the result is in C order and shares no memory with `array`. A device that is
        not the framework's is a `TypeError`.
        """

    # Variables

    def variable(
        self, array: Array, trainable: bool, name: str | None, like: Array = None
    ) -> Array:
        """Make the framework's variable from an array that nothing else holds, on its device.

        `like` is `None`, or the variable that it takes the place of: distribute it as that is.
        Give a traced array as it is.
        """
        return array

    def assign(
        self, arrays: list[Array], values: list[Any], at: Array = None
    ) -> list[Array] | None:
        """Write each value into its array's own memory, and give the arrays that now hold them.

        With `at=None`, the arrays are variables, and shapes, dtypes and devices already agree.

        Otherwise write only those rows of axis 0, or write nothing and give `None`: the core then
        copies each array. The arrays are variables, or else ones to which nothing else refers. `at`
        is in host memory, distinct and not negative; for variables it may also be traced. A value
        is a NumPy array that nothing else holds, or the framework's own. That may be on any device
        and may be a view of `arrays`, so read all before writing any.
        """
        if at is None:
            raise self._lacks("variables that can be written in place")
        return None

    def memory(self, array: Array) -> Hashable:
        """Give a value that is equal for a variable and each array that changes along with it."""
        return id(array)

    # Transforms. A function takes a list of arrays and returns a list of arrays. It may close over
    # traced arrays. Nothing writes to an argument, and no result shares memory that can change.

    def modes(self) -> Hashable:
        """Give the ambient settings that a trace depends on. Each value gets its own traces."""
        return None

    def jit(self, fn: FlatFunction, options: Options) -> FlatFunction:
        """Compile `fn`. The result is only ever called with one set of shapes and dtypes.

        Without it, `pa.jit` runs the function each time, through `call`.
        """
        raise NotImplementedError

    def call(self, fn: FlatFunction, arrays: list[Array], options: Options | None) -> list[Array]:
        """Call `fn` without compiling it, and give results like those of `jit`.

        With `options=None` it is a step of a loop that Python runs, and every gradient passes.
        """
        return fn(arrays)

    def placeholders(self, specs: list[Spec]) -> list[Any] | None:
        """Make the framework's symbolic arrays. `None` lets each schema stand for itself."""
        return None

    def trace(self, fn: FlatFunction, specs: list[Spec], options: Options) -> FlatFunction:
        """Trace `fn` now, once, and give a function for every size that `specs` allow.

        Without it, `pa.trace` uses `pa.jit` for each size.
        """
        raise NotImplementedError

    def vmap(
        self, fn: FlatFunction, arrays: list[Array], axes: list[int | None], options: Options
    ) -> list[Array]:
        """Map `fn` over one axis of each array, or none, and put that axis first in the outputs.

        At least one is mapped, and it may be empty. To find the shapes then, see `made_up`.
        """
        raise self._lacks("vmap")

    def vjp(
        self, fn: FlatFunction, arrays: list[Array], wanted: list[int], options: Options
    ) -> tuple[list[Array], Pullback]:
        """Call `fn`, and give its outputs and a pullback. Every derivative is built from this.

        The pullback takes a cotangent or `None` for each output, and gives the gradient of
        `arrays[i]` for each `i` in `wanted`. It may be called more than once, and under any
        transform. A `None` adds nothing, where zeros might add NaN.
        """
        raise self._lacks("automatic differentiation")

    def is_differentiated(self, array: Array) -> bool:
        """Tell whether a running `vjp` follows an array that has values.

        Only a backend whose arrays can't refuse `np.asarray` needs it. The core then refuses.
        """
        return False

    def stop_gradient(
        self, arrays: list[Array], refusal: Callable[[], Exception] | None
    ) -> list[Array]:
        """Give the values of floating arrays with no gradient. A backend with a `vjp` needs it.

        Without `refusal`, they are in no memory that can change. With it, a gradient that reaches
        them raises what it gives.
        """
        if self._offers("vjp"):
            raise self._lacks("stop_gradient")
        copies = self.mutable and refusal is None
        return [self.to_device(array, None, True) for array in arrays] if copies else arrays

    def custom_gradient(
        self, fn: FlatFunction, pull: Callable[..., list[Array]] | None, arrays: list[Array]
    ) -> list[Array]:
        """Give `fn(arrays)`, keeping nothing but `arrays`. Its gradient is what `pull` gives.

        `pull(arrays, cotangents, wanted, vjp)` takes a cotangent or `None` for each output, and
        gives a gradient for each index in `wanted`. `vjp(fn, arrays, wanted)` must work at that
        point. With `pull=None`, as for `pa.remat`, the gradient is `fn`'s own, from a second run.
        """
        if pull is not None:
            raise self._lacks("custom_gradient")
        return fn(arrays)

    def call_foreign(self, call: ForeignCall, arrays: list[Array]) -> list[Array]:
        """Run a function of `pa.bridge`, so that autodiff and tracing see one operation."""
        raise self._lacks("calls of other frameworks")

    # Loops. Where one gives `None`, Python runs it. The functions check their own results.

    def scan(
        self, fn: FlatFunction, carry: list[Array], xs: list[Array], length: Any, reverse: bool
    ) -> list[Array] | None:
        """Give the last carry and then the stacked `ys`. `fn` maps carry + row to carry + `y`.

        `length` is an integer, or a size as `shape` gives it. Gradients pass, also to what `fn`
        closes over; `FinishedScan` works them out for a framework that can't.
        """
        return None

    def cond(
        self, pred: Array, if_true: FlatFunction, if_false: FlatFunction, arrays: list[Array]
    ) -> list[Array] | None:
        """Give the result of one function. Trace `if_true` first.

        The other one adds nothing to a gradient, not even NaN, and a loop in it need not end.
        """
        return None

    def while_loop(
        self, go_on: FlatFunction, step: FlatFunction, carry: list[Array]
    ) -> list[Array] | None:
        """Give the last carry. `go_on` gives a list of one bool scalar, and is asked first."""
        return None

    # The framework's own tools

    def adapt(self, guest: Guest) -> Any:
        """Give the framework's own kind of model, which calls a Module and shares its variables."""
        return guest.module

    def export(self, program: Program) -> tuple[Callable[[Path], object], str | None]:
        """Give a function that writes the program to a new path, to run without polyarray.

        With it comes `None` if that is a file, or else the name of a file in every such folder.
        """
        raise BackendError(
            "this backend has no format for functions; pass backend='tensorflow', 'jax' or 'torch'"
        )

    def connect(self, meeting: Meeting) -> Group | None:
        """Give the framework's group of processes, or `None` if there is none to give.

        That is the group that the user has made, else the one that the framework's own settings
        describe, else the meeting's, unless its size is 1. Neither this nor `add` may end the
        process, or take longer than the meeting's timeout; any exception will do. In the group:

        - `add(vector)` sums a 1-D int32 or float32 array over the processes, which all give one
          length, and may write to it. All get the same bits, in a NumPy array or the backend's.
        - `stage(fn, parts, lengths)` joins each list of arrays into a vector that `add` may take,
          puts a call of `fn(vectors)` in the running `jit`, and gives its results: 1-D, of these
          lengths, in the dtypes of `vectors`, and maybe NumPy arrays. Each compiled call that needs
          one of them calls `fn` once, and nothing else does.
        - `guard(result, source)`, if eager arrays have a history, gives `result` one that leads to
          `source`. A gradient that reaches it, or a result of `stage`, raises `Group.refusal()`.
        """
        return None

    def _offers(self, member: str) -> bool:
        return getattr(type(self), member) is not getattr(Backend, member)

    def _lacks(self, part: str) -> BackendError:
        return BackendError(
            f"the {self.name} backend has no {part}; convert the arguments to a backend "
            "that does, as in pa.convert(tree, 'jax')"
        )
