"""The traps of each framework's own arrays and devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from support import FRAMEWORKS, host, native_jit, plain, run

import polyarray as pa


def test_what_aborts_a_framework_is_converted_or_refused():
    code = """
        import jax, numpy as np, pytest, tensorflow as tf, torch, polyarray as pa
        for name in ("jax", "tensorflow", "torch"):
            pa.get_backend(name)
        # Both of these raise once the framework has run an operation.
        jax.config.update("jax_num_cpu_devices", 2)
        tf.config.threading.set_inter_op_parallelism_threads(1)

        for array in (np.arange(65.0)[1:], torch.arange(65.0)[1:], np.arange(1.0, 65)[::-1]):
            assert float(tf.reduce_sum(pa.convert(array, "tf") * 2)) == 4160
            with pytest.raises(pa.ConversionError, match="can't share"):
                pa.convert(array, "tf", copy=False)
        backwards = np.cumsum(np.ones(3))[::-1]
        assert pa.convert(backwards, "torch").tolist() == [3, 2, 1]
        for array in (backwards, np.ones((1, 2))[::-1]):
            with pytest.raises(pa.ConversionError, match="negative stride"):
                pa.convert(array, "torch", copy=False)
        for name in ("jax", "torch"):
            for copy in (None, True, False):
                with pytest.raises(pa.ConversionError, match="at s: "):
                    pa.convert({"s": tf.constant(["a"])}, name, copy=copy)
        print(pa.convert(tf.constant(["a"]), "numpy"))
    """
    assert run(code) == "[b'a']"


def test_lazy_torch_views_keep_their_sign(backend):
    z = torch.tensor([1 + 2j, 3 - 4j])
    assert plain(pa.convert(z.conj().imag, backend)) == [-2, 4]
    assert plain(pa.convert(z.conj(), backend)) == [1 - 2j, 3 + 4j]
    if backend != "torch":
        with pytest.raises(pa.ConversionError, match="can't share"):
            pa.convert(z.conj().imag, backend, copy=False)


def test_jax_narrows_but_never_wraps():
    assert pa.convert(np.array([5]), "jax").dtype == np.int32
    assert plain(pa.convert(np.array([np.inf, 0.5]), "jax")) == [np.inf, 0.5]
    for array in [
        np.array([1_700_000_000_000]),
        np.uint64(2**32),
        np.array([1e300]),
        torch.tensor([-(2**40)]),
    ]:
        with pytest.raises(pa.ConversionError, match=r"at time: .*JAX_ENABLE_X64"):
            pa.convert({"time": array}, "jax")
    with jax.enable_x64(True):
        assert plain(pa.convert(np.array([2**40 + 5]), "jax")) == [2**40 + 5]


def test_gradient_history_is_kept_only_within_a_framework():
    weight = torch.nn.Parameter(torch.ones(2))
    detached = pa.convert(weight, "numpy")
    detached[:] = 5
    assert weight.tolist() == [1, 1]
    pa.convert(weight, "torch", copy=True).sum().backward()
    assert weight.grad.tolist() == [1, 1]
    variable = tf.Variable([1.0])
    with tf.GradientTape() as tape:
        moved = pa.convert(variable, "tf", copy=True, device="cpu:1")
    assert tape.gradient(moved, variable) == 1
    assert jax.grad(lambda x: pa.convert(x, "jax", copy=True, device="cpu:1"))(1.0) == 1


def test_a_later_write_to_a_tf_variable_does_not_show(backend):
    variable = tf.Variable(np.ones(64, np.float32))
    converted = pa.convert(variable, backend, copy=True if backend == "tensorflow" else None)
    variable.assign_add(np.ones(64, np.float32))
    variable[0].assign(9)
    assert plain(converted) == [1] * 64


def test_torch_shares_strided_numpy_memory_when_asked():
    array = np.zeros((2, 3))
    pa.convert(array.T, "torch", copy=False)[2, 0] = 1
    assert array[0, 2] == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: jax.random.key(0),
        lambda: torch.empty(2, device="meta"),
        lambda: torch.eye(2).to_sparse(),
    ],
)
def test_an_array_without_plain_values_is_refused_by_path(make):
    array = make()
    assert pa.convert(array, pa.backend_of(array)) is array
    with pytest.raises(pa.ConversionError, match="at x: "):
        pa.convert({"x": array}, "numpy")


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_a_traced_array_stays_in_its_framework(name):
    x = pa.convert(np.ones(2, np.float32), name)
    with pytest.raises(pa.ConversionError, match="pa.bridge"):
        native_jit(name, lambda x: pa.convert(x, "torch"))(x)
    with pytest.raises(pa.BackendError, match="traced"):
        native_jit(name, pa.device_of)(x)


def test_conversion_works_under_a_trace(framework):
    def double(x):
        return pa.convert({"x": x}, framework)["x"] * 2

    assert plain(native_jit(framework, double)(pa.convert(np.ones(1, np.float32), framework))) == [
        2
    ]


def test_the_frameworks_own_devices_are_understood():
    x = np.ones(2, np.float32)
    logical = tf.config.list_logical_devices("CPU")[2]
    for name, device in [
        ("jax", jax.devices("cpu")[2]),
        ("tf", logical),
        ("tf", "/CPU:2"),
        ("tf", tf.DeviceSpec(device_type="CPU", device_index=2)),
    ]:
        moved = pa.convert(x, name, device=device)
        assert pa.device_of(moved) == "cpu:2"
        assert pa.convert(moved, name, device="cpu:2", copy=False) is moved
        with pytest.raises(pa.ConversionError, match="change device"):
            pa.convert(moved, name, device="cpu:1", copy=False)
    assert pa.device_of(pa.convert(x, "torch", device=torch.device("meta"))) == "meta:0"
    with pytest.raises(pa.BackendError, match="cpu:0"):
        pa.convert(x, "torch", device=torch.device("cuda", 9))


def test_a_moved_variable_is_still_a_variable():
    moved = pa.to_device(pa.variable([1.0], backend="torch"), "meta")
    assert isinstance(moved.value, torch.nn.Parameter)
    moved = pa.to_device(pa.variable([1.0], backend="tf"), "cpu:3")
    assert (isinstance(moved.value, tf.Variable), moved.device) == (True, "cpu:3")


def test_a_converted_jax_array_can_meet_one_on_any_device():
    pinned = pa.convert(np.ones(2), "jax", device="cpu:3")
    assert pa.device_of(pinned + pa.convert(torch.ones(2), "jax")) == "cpu:3"


@pytest.mark.parametrize(
    "dtype", ["float32", " Float32", "f4", np.float32, jnp.float32, tf.float32, torch.float32]
)
def test_a_dtype_is_read_from_any_framework(dtype):
    assert pa.VariableSchema([], dtype).dtype == np.float32
    for name in FRAMEWORKS:
        assert host(pa.variable(1, dtype=dtype, backend=name).value).dtype == np.float32
