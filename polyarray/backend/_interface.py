"""What a backend supplies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from polyarray._errors import BackendError
from polyarray.backend._derivatives import Derivatives
from polyarray.backend._generator import Generator
from polyarray.backend._hosting import Hosting
from polyarray.backend._kernels import Kernels
from polyarray.backend._loops import Loops
from polyarray.backend._rows import Rows

Array = Any
DType = np.dtype[Any]
HostArray = np.ndarray[Any, DType]
FlatFunction = Callable[[list[Array]], list[Array]]
Flatten = Callable[[Any], tuple[Sequence[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]

HOST = "numpy"


def impure(deed: str) -> BackendError:
    """Give the error for a transformed function that has changed something.

    >>> print(pa.backend.impure("wrote to an argument in place"))
    a transformed function must be pure, but this one wrote to an argument in place; ...
    """
    return BackendError(
        f"a transformed function must be pure, but this one {deed}; return the new value instead"
    )


class Spec(NamedTuple):
    """An array without its data. A size is an integer, a name, or `None` for any size."""

    shape: tuple[Any, ...]
    dtype: DType
    name: str | None = None


class Options(NamedTuple):
    """What a user asked of one transformed function."""

    fuse: bool | None = None
    """Whether to use the framework's compiler. `None` leaves it to the backend."""
    history: bool | None = None
    """Whether the framework's own gradient history passes through a call."""
    held: Callable[[], Collection[int]] = list
    """Gives the index of each result that a new Variable will hold, once the function has run."""


class ForeignCall(Protocol):
    """One call of another framework's function, as `Backend.custom_vjp` is handed it."""

    def run(self, arrays: list[Array]) -> list[Array]:
        """Compute the outputs from concrete arrays."""

    def vjp(self, arrays: list[Array]) -> tuple[list[Array], FlatFunction]:
        """Compute the outputs and a pullback, which gives a gradient for every input."""

    def specs(self) -> list[Spec]:
        """Describe the outputs, for a call whose inputs are traced."""

    def run_on_host(self, arrays: list[HostArray]) -> list[HostArray]:
        """Compute the outputs in a host callback."""

    def host_pullback(self) -> FlatFunction:
        """Give a host callback from inputs + outputs + cotangents to the gradients."""

    def refuse(self) -> Exception:
        """Give the error to raise for a forward-mode or second-order derivative."""


class Nest(ABC):
    """Opens the containers that are registered with one framework, one level at a time."""

    proxy_types: tuple[type, ...] = ()
    """Types in which the framework wraps plain containers. They count as what they wrap."""

    def unwrap(self, proxy: Any) -> Any:
        """Give the plain container behind an instance of one of `proxy_types`."""
        raise NotImplementedError

    @abstractmethod
    def is_node_type(self, cls: type) -> bool:
        """Tell whether the framework treats instances of `cls` as containers."""

    @abstractmethod
    def flatten(self, node: Any) -> tuple[Sequence[Hashable], Sequence[Any], Any]:
        """Give a container's keys, its children, and whatever else rebuilding it takes."""

    @abstractmethod
    def unflatten(self, cls: type, aux: Any, children: Sequence[Any]) -> Any:
        """Rebuild a container from the last two results of `flatten`."""

    @abstractmethod
    def register(self, cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
        """Make `cls` a container to the framework, unless it already is one."""


class Backend(ABC):
    """One framework's arrays, one at a time or in flat lists.

    Making a backend must run no operation and list no devices.
    """

    name: str
    """The framework's import name, which is also the name of the entry point."""
    xp: Any
    """The Array API namespace."""
    is_host: bool = False
    """Whether this is the backend of host memory, which defers to any other."""
    nest: Nest | None = None
    """The framework's containers, if it has a registry of them."""
    kernels: Kernels | None = None
    """The framework's own kernels for `polyarray.ops`."""
    mutable: bool = True
    """Whether an array's memory can be written through the framework."""
    hosting: Hosting | None = None
    """How a Module or a traced function lives among the framework's own tools."""
    loops: Loops = Loops()
    """The framework's own `scan`, `cond` and `while_loop`."""
    derivatives: Derivatives = Derivatives()
    """The framework's `stop_gradient`, and a quicker way to the gradient of a scalar."""
    alignment: int = 1
    """The alignment in bytes, 64 at most, of memory that `from_host` can share."""
    strided: bool = False
    """Whether `from_host` can share memory that has positive strides but is not in C order."""
    variable_types: tuple[type, ...] = ()
    """The array types that optimizers hold on to, and that `assign` writes in place."""
    jit_takes_host: bool = False
    """Whether what `jit` gives also takes NumPy arrays of stored dtypes that nothing else holds.

    It is read once for each value of `modes`.
    """
    generator: Generator = Generator()
    """The framework's faster ways to `polyarray.random`, and its own forms of keys and sizes."""
    placeholder_types: tuple[type, ...] = ()
    """Types besides arrays that have a shape and a dtype."""
    irregular_types: Mapping[type, str] = {}
    """Types that hold data but aren't arrays, as a ragged tensor does, and how to get an array."""
    narrowing_fix: str = ""
    """How a user stops `narrow` from narrowing."""
    rows: Rows = Rows()
    """How rows of an array are read and written."""

    def __repr__(self) -> str:
        return f"<polyarray backend {self.name!r}>"

    # Arrays

    @abstractmethod
    def is_array_type(self, cls: type) -> bool:
        """Tell whether instances of `cls` are this framework's arrays, traced ones included."""

    def shape(self, array: Array) -> tuple[Any, ...] | None:
        """Give the shape, or `None` for an unknown rank. An unknown size is any non-integer."""
        return tuple(array.shape)

    def is_traced(self, array: Array) -> bool:
        """Tell whether an array stands for values that a transform keeps to itself."""
        return self.device(array) is None

    @abstractmethod
    def numpy_dtype(self, native: Any) -> DType | None:
        """Translate one of the framework's dtypes. Anything else gives `None`."""

    @abstractmethod
    def native_dtype(self, dtype: DType) -> Any:
        """Translate a NumPy dtype, or give `None` if the framework lacks it."""

    def narrow(self, dtype: DType) -> DType:
        """Give the dtype in which the framework now stores values of `dtype`."""
        return dtype

    @abstractmethod
    def to_host(self, array: Array) -> tuple[HostArray, bool]:
        """Give the values as a NumPy array, a view if possible, and whether it is a view.

        The core copies the result or makes it read-only as needed. A result that is not a view
        must be read-only unless nothing else holds it.
        """

    def peek(self, array: Array) -> HostArray | None:
        """Do `to_host` for a plain array of numbers, or give `None`. Override it only to be faster.

        The core checks nothing first. If the backend is not `mutable`, the result is read-only.
        """
        return None

    @abstractmethod
    def from_host(self, host: HostArray) -> Array:
        """Make a CPU array that takes over `host`'s memory, without a copy if possible.

        The core has checked the dtype, the byte order, `alignment` and `strided`.
        """

    def to_dlpack(self, array: Array) -> Any:
        """Give a DLPack producer for an array on an accelerator.

        Its memory must be computed, in C order and aligned to 64 bytes. Otherwise give `None`.
        """
        return None

    def from_dlpack(self, producer: Any) -> Array:
        """Make an array that shares the memory of another backend's `to_dlpack`."""
        return self.xp.from_dlpack(producer)

    def stack(self, arrays: list[Array], axis: int) -> Array:
        """Stack arrays of one shape and dtype. Override it only to be faster."""
        return self.xp.stack(arrays, axis=axis)

    def join(self, arrays: list[Array]) -> Array:
        """Copy arrays of one dtype into a 1-D array. Override it only to be faster."""
        return self.xp.concat([self.xp.reshape(array, (-1,)) for array in arrays])

    def split(self, vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        """Cut a 1-D array into arrays of these shapes. Override it only to be faster."""
        pieces, start = [], 0
        for shape in shapes:
            size = math.prod(shape)
            pieces.append(self.xp.reshape(vector[start : start + size], shape))
            start += size
        return pieces

    # Variables

    def variable(self, array: Array, trainable: bool, name: str | None) -> Array:
        """Make the framework's variable from an array that nothing else holds, on its device.

        Inside a traced function, give the array as it is.
        """
        return array

    def variable_like(self, old: Array, array: Array, trainable: bool, name: str | None) -> Array:
        """Do `variable` for one that takes the place of `old`, and is distributed as that is."""
        return self.variable(array, trainable, name)

    def assign(self, variables: list[Array], values: list[Array]) -> None:
        """Write each value into its variable. Shapes, dtypes and devices already agree."""
        raise self._lacks("variables that can be written in place")

    def memory(self, array: Array) -> Hashable:
        """Give a value that is equal for a variable and each array that changes along with it."""
        return id(array)

    # Devices

    @abstractmethod
    def devices(self) -> dict[str, Any]:
        """Map names such as `"cpu:0"` and `"gpu:1"` to the framework's own devices."""

    @abstractmethod
    def device(self, array: Array) -> Any:
        """Give the framework's device or sharding of an array, or `None` if it is traced."""

    def device_name(self, device: Any) -> str | None:
        """Name one of the framework's devices. A sharding, or anything else, gives `None`."""
        return next((name for name, known in self.devices().items() if known == device), None)

    def is_committed(self, array: Array) -> bool:
        """Tell whether work on an array stays on its device, rather than going to a default one."""
        return True

    def on_one_device(self, arrays: list[Array]) -> bool:
        """Tell whether arrays of one type lie whole on one device. Override it to be faster."""
        devices = [self.device(array) for array in arrays]
        return devices.count(devices[0]) == len(devices) and bool(self.device_name(devices[0]))

    @abstractmethod
    def to_device(self, array: Array, device: Any, copy: bool) -> Array:
        """Move an array, keeping its gradient history. With `device=None` it stays where it is.

        With `copy`, the result is in C order and shares no memory with `array`.
        """

    # Placeholders

    def placeholders(self, specs: list[Spec]) -> list[Any] | None:
        """Make the framework's symbolic arrays. `None` lets each schema stand for itself."""
        return None

    # Transforms. A function takes a list of arrays and returns a list of arrays.

    def with_options(self, options: Options) -> "Backend":
        """Give the backend whose `jit`, `vmap` and `trace` serve one transformed function."""
        return self

    def modes(self) -> Hashable:
        """Give the ambient settings that a trace depends on. Each value gets its own traces."""
        return None

    def jit(self, fn: FlatFunction) -> FlatFunction:
        """Compile `fn`. The result is only ever called with one set of shapes and dtypes."""
        raise self._lacks("jit")

    def call(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        """Call `fn` without compiling it, and give results like those of `jit`."""
        return self.jit(fn)(arrays) if self.is_host else fn(arrays)

    def vmap(self, fn: FlatFunction, arrays: list[Array], axes: list[int | None]) -> list[Array]:
        """Map `fn` over one axis of each array, or none, and put that axis first in the outputs."""
        raise self._lacks("vmap")

    def vjp(
        self, fn: FlatFunction, arrays: list[Array], wanted: list[int]
    ) -> tuple[list[Array], Callable[[list[Array | None]], list[Array]]]:
        """Call `fn`, and give its outputs and a pullback.

        The pullback takes a cotangent or `None` for each output, and gives the gradient of
        `arrays[i]` for each `i` in `wanted`. It may be called more than once.
        """
        raise self._lacks("automatic differentiation")

    def custom_vjp(self, call: ForeignCall, arrays: list[Array]) -> list[Array]:
        """Run `call` so that the framework's autodiff and tracing see one operation."""
        raise self._lacks("custom gradients")

    def trace(self, fn: FlatFunction, specs: list[Spec]) -> FlatFunction:
        """Trace `fn` now, once, and give a function for every size that `specs` allow."""
        raise self._lacks("tracing")

    def _lacks(self, part: str) -> BackendError:
        return BackendError(
            f"the {self.name} backend has no {part}; convert the arguments to a backend "
            "that does, as in pa.convert(tree, 'jax')"
        )
