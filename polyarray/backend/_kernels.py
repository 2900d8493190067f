"""The framework's own kernels for `polyarray.ops`."""

from typing import Any

Array = Any
Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


class Kernels:
    """Faster ways to compute the functions of `polyarray.ops`. Override any of them.

    The core has checked the arguments, and given the operands one dtype. An axis is not negative,
    and a setting of a window has an entry for each spatial axis.

    A method gives `None` for a case that it lacks, or in which it would break the function's
    rules. The core then asks again with a simpler case: in float32 for 16-bit floats, on two
    spatial axes for one, with the padding applied, or one group at a time. Last, it uses its own
    version.

    >>> class MyKernels(pa.backend.Kernels):
    ...     def relu(self, x):
    ...         return np.maximum(x, 0) if x.ndim else None
    """

    def relu(self, x: Array) -> Array | None:
        """Compute `ops.relu` of floats or integers."""
        return None

    def sigmoid(self, x: Array) -> Array | None:
        """Compute `ops.sigmoid`."""
        return None

    def softplus(self, x: Array) -> Array | None:
        """Compute `ops.softplus`."""
        return None

    def erf(self, x: Array) -> Array | None:
        """Compute `ops.erf`."""
        return None

    def gelu(self, x: Array, approximate: bool) -> Array | None:
        """Compute `ops.gelu`."""
        return None

    def softmax(self, x: Array, axis: int) -> Array | None:
        """Compute `ops.softmax`, in which a row of `-inf` gives zeros."""
        return None

    def log_softmax(self, x: Array, axis: int) -> Array | None:
        """Compute `ops.log_softmax`, in which a row of `-inf` stays as it is."""
        return None

    def logsumexp(self, x: Array, axes: Sizes, keepdims: bool) -> Array | None:
        """Compute `ops.logsumexp` over one axis or more."""
        return None

    def layer_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Array | None:
        """Compute `ops.layer_norm`."""
        return None

    def top_k(self, x: Array, k: int) -> tuple[Array, Array] | None:
        """Compute `ops.top_k` of floats or integers, with indices in the dtype of `xp.argsort`."""
        return None

    def einsum(self, *arrays: Array, pattern: str) -> Array | None:
        """Compute `ops.einsum` of any numbers. The pattern has `->`, and no `...` or spaces."""
        return None

    def one_hot(self, indices: Array, n: int, dtype: Any) -> Array | None:
        """Compute `ops.one_hot` of 32-bit or 64-bit signed indices, in the framework's `dtype`."""
        return None

    def pad(self, x: Array, widths: Pairs, value: complex) -> Array | None:
        """Compute `ops.pad` of any dtype. `value` is a Python number that the dtype holds."""
        return None

    def conv(
        self, x: Array, kernel: Array, stride: Sizes, padding: Pairs, dilation: Sizes, groups: int
    ) -> Array | None:
        """Compute `ops.conv`."""
        return None

    def max_pool(self, x: Array, window: Sizes, stride: Sizes, padding: Pairs) -> Array | None:
        """Compute `ops.max_pool` of floats or integers."""
        return None

    def avg_pool(self, x: Array, window: Sizes, stride: Sizes, padding: Pairs) -> Array | None:
        """Compute `ops.avg_pool`."""
        return None

    def attention(
        self, q: Array, k: Array, v: Array, mask: Array | None, causal: bool
    ) -> Array | None:
        """Compute `ops.attention`. A mask is boolean, and has four axes."""
        return None
