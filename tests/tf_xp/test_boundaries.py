"""Foreign data, devices, refusals and importing."""

import array
import subprocess
import sys

import array_api_strict as strict
import numpy as np
import pytest
import tensorflow as tf
from tf_xp.comparing import ALL, HALF, assert_close

from polyarray_tf import xp

CONVERTERS = pytest.mark.parametrize("convert", [xp.asarray, xp.from_dlpack])


class Exporter:
    """An array that can be read through DLPack alone."""

    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def at_offset(offset):
    """64 floats that start `offset` bytes after a 64-byte boundary."""
    memory = np.zeros(512, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    return memory[start : start + 256].view(np.float32)


@CONVERTERS
@pytest.mark.parametrize("wrap", [np.asarray, Exporter, strict.asarray])
@pytest.mark.parametrize("offset", [0, 4])
def test_foreign_memory_is_copied_however_it_is_aligned(convert, wrap, offset):
    source = at_offset(offset)
    x = convert(wrap(source))
    source[:] = 1
    assert_close(x + x, np.zeros(64, np.float32))


@CONVERTERS
@pytest.mark.parametrize("name", ALL + HALF)
def test_any_layout_of_any_dtype_converts(convert, name):
    source = np.arange(6).reshape(2, 3).astype(getattr(xp, name).as_numpy_dtype)
    for view in (source.T, source[::-1], source[:0], source[0, 1, ...]):
        assert_close(convert(view), view)


@CONVERTERS
def test_torch_tensors_keep_their_values_and_share_nothing(convert):
    import torch

    source = torch.zeros(64)
    copied = convert(source)
    source += 1
    assert_close(copied, np.zeros(64, np.float32))
    assert_close(convert(torch.tensor([1 + 2j]).conj().imag), np.float32([-2]))
    assert_close(convert(torch.ones(2, dtype=torch.bfloat16)), tf.ones(2, tf.bfloat16))


@CONVERTERS
def test_jax_arrays_convert(convert):
    import jax.numpy as jnp

    for name in ("bfloat16", "int32"):
        assert_close(convert(jnp.asarray(np.ones(2, name))), tf.ones(2, name))


@CONVERTERS
def test_a_variable_is_read_once(convert):
    variable = tf.Variable([1.0])
    x = convert(variable)
    variable.assign_add([1.0])
    assert_close(x, np.float32([1]))


def test_buffers_and_sequences_convert():
    assert_close(xp.asarray(np.array([1, 2], ">i4")), np.int32([1, 2]))
    assert_close(xp.asarray(array.array("d", [1, 2])), np.float64([1, 2]))
    assert_close(xp.asarray(range(2)), np.int64([0, 1]))
    assert_close(xp.asarray([np.ones(1), np.ones(1)]), np.ones((2, 1)))
    assert_close(xp.asarray(np.float64(1)), np.float64(1))
    assert_close(xp.asarray([0.1], dtype=xp.float64), np.float64([0.1]), rtol=0)
    assert_close(xp.asarray(([tf.constant(1)], [0.5])), np.float32([[1], [0.5]]))


def test_a_tensor_is_returned_itself_unless_a_copy_is_asked_for():
    x = tf.ones(2)
    assert xp.asarray(x) is xp.asarray(x, copy=False) is xp.from_dlpack(x) is x
    assert xp.astype(x, x.dtype, copy=False) is x
    assert xp.asarray(x, copy=True) is not x
    assert xp.astype(x, x.dtype) is not x


def test_joining_promotes_whatever_comes_first():
    parts = [tf.constant([1]), np.float64([2.5]), tf.Variable([True])]
    assert_close(xp.concat(parts), np.float64([1, 2.5, 1]))


def test_string_tensors_can_be_rearranged():
    words = xp.stack([xp.asarray(tf.constant("a")), tf.constant("b")])
    assert xp.take(words, xp.asarray([1])).numpy().tolist() == [b"b"]


def ones(*shape, dtype=xp.float32):
    return xp.ones(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xp.from_dlpack(tf.constant("a")), TypeError, "boolean or numeric"),
        (lambda: xp.from_dlpack([1]), AttributeError, "use asarray"),
        (lambda: xp.from_dlpack(np.ones(1), copy=False), ValueError, "copy=False"),
        (lambda: xp.asarray("a"), TypeError, "booleans or numbers"),
        (lambda: xp.asarray([None]), TypeError, "booleans or numbers"),
        (lambda: xp.asarray(np.ma.array([1], mask=True)), TypeError, "no mask"),
        (lambda: xp.asarray([1], copy=False), ValueError, "copy=False"),
        (lambda: xp.asarray(ones(1), dtype=xp.int8, copy=False), ValueError, "copy=False"),
        (lambda: xp.asarray(300, dtype=xp.uint8), OverflowError, "300"),
        (lambda: xp.add(ones(1, dtype=xp.uint8), 300), OverflowError, "300"),
        (lambda: xp.add(1, 2), TypeError, "must be an array"),
        (lambda: xp.exp([1.0]), TypeError, "asarray"),
        (lambda: xp.less(ones(1), 1j), TypeError, "less doesn't take complex64"),
        (lambda: xp.result_type(xp.uint64, xp.int8), TypeError, "no dtype holds both"),
        (lambda: xp.astype(xp.asarray(1j), xp.float32), TypeError, "imaginary"),
        (lambda: xp.finfo(xp.int8), TypeError, "iinfo"),
        (lambda: xp.iinfo(xp.float32), TypeError, "finfo"),
        (lambda: xp.isdtype(xp.int8, "integer"), ValueError, "unknown kind"),
        (lambda: xp.expand_dims(ones(1), axis=2), IndexError, "out of bounds"),
        (lambda: xp.squeeze(ones(2), 0), ValueError, "size is not 1"),
        (lambda: xp.moveaxis(ones(1, 1), (0, 1), 0), ValueError, "differ in length"),
        (lambda: xp.sum(ones(1), axis=(0, -1)), ValueError, "repeated axis"),
        (lambda: xp.max(ones(0)), ValueError, "no elements"),
        (lambda: xp.var(xp.asarray([1j])), TypeError, "real numbers"),
        (lambda: xp.sort(xp.asarray([1j])), TypeError, "no order"),
        (lambda: xp.stack([]), ValueError, "no arrays"),
        (lambda: xp.stack([ones(1), ones(2)]), tf.errors.InvalidArgumentError, "must match"),
        (lambda: xp.take(ones(1, 1), xp.asarray([0])), ValueError, "axis is required"),
        (lambda: xp.take(ones(1), ones(1)), TypeError, "must be integers"),
        (lambda: xp.take(ones(1), xp.asarray([-2])), tf.errors.InvalidArgumentError, "not in"),
        (lambda: xp.take_along_axis(ones(1, 1), xp.asarray([0])), ValueError, "dimensions"),
        (lambda: xp.nonzero(ones()), ValueError, "0-d"),
        (lambda: xp.matmul(ones(), ones(1)), ValueError, "0-d"),
        (lambda: xp.tensordot(ones(2, 3), ones(3, 2)), ValueError, "must match"),
        (lambda: xp.vecdot(ones(1), ones(3)), ValueError, "must match"),
        (lambda: xp.tril(ones(2)), ValueError, "matrix"),
        (lambda: xp.diff(ones(2), n=-1), ValueError, "negative"),
        (lambda: xp.meshgrid(ones(2), indexing="yx"), ValueError, "indexing"),
        (lambda: xp.searchsorted(ones(2), ones(2), side="top"), ValueError, "side"),
        (lambda: xp.searchsorted(ones(2, 2), ones(2)), ValueError, "vector"),
        (lambda: xp.zeros(1, device=0), TypeError, "must be a string"),
    ],
)
def test_bad_arguments_are_refused_with_a_reason(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("device", ["CPU:99", "/device:GPU:99", "/job:absent", "nonsense"])
def test_an_absent_device_is_an_error(device):
    for call in (
        lambda: xp.zeros(1, device=device),
        lambda: xp.asarray(1, device=device),
        lambda: xp.asarray(ones(1), device=device),
        lambda: xp.astype(ones(1), xp.int8, device=device),
        lambda: xp.ones_like(ones(1), device=device),
    ):
        with pytest.raises(ValueError, match="there is no device"):
            call()


# TensorFlow refuses to split the CPU once it has run an operation or listed its logical devices.
FRESH_PROCESS = """
import numpy as np
import tensorflow as tf
from polyarray_tf import xp

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
assert not hasattr(tf.ones(1), "astype"), "NumPy behaviour was switched on"

info = xp.__array_namespace_info__()
x = xp.ones(2, device="CPU:1")
assert x.device.endswith("CPU:1") and x.device in info.devices()
assert info.default_device() == xp.ones(2).device != x.device
for device in ("cpu:1", "/device:CPU:1", x.device):
    placed = [
        xp.arange(2, device=device),
        xp.arange(tf.constant(2), device=device),
        xp.asarray([1], device=device),
        xp.asarray(tf.ones(1), device=device),
        xp.asarray(tf.Variable(1.0), device=device),
        xp.astype(tf.ones(1), xp.int8, device=device),
        xp.eye(2, device=device),
        xp.from_dlpack(np.ones(1), device=device),
        xp.linspace(0, 1, 2, device=device),
        xp.zeros_like(tf.ones(1), device=device),
        xp.zeros_like(x),
        xp.ones_like(x, dtype=xp.int8),
        xp.asarray(x, copy=True),
        xp.asarray(x, dtype=xp.int8),
        xp.astype(x, xp.int8),
        xp.asarray(x, device=device, copy=False),
    ]
    assert {y.device for y in placed} == {x.device}, [y.device[-1] for y in placed]
"""


def test_importing_starts_nothing_and_arrays_land_on_the_named_device():
    result = subprocess.run([sys.executable, "-c", FRESH_PROCESS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
