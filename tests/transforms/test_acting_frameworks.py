"""The short paths for small arrays keep every rule of the long ones."""

import jax
import numpy as np
import pytest
import tensorflow as tf
from support import host, jax_x64, plain, run

import polyarray as pa


@pytest.mark.parametrize("size", [4, 2_000_000])
def test_a_buffer_that_is_reused_corrupts_no_call(framework, size):
    w, buffer = pa.variable(2.0, backend=framework), np.empty(size, np.float32)
    act, results = pa.jit(lambda w, obs: (obs, w.value * obs)), []
    for step in range(6):
        buffer[:] = step
        results.append((*act(w, buffer), pa.convert(buffer, framework)))
        buffer[:] = -1
    for step, found in enumerate(host(results)):
        assert [np.unique(x).tolist() for x in found] == [[step], [2 * step], [step]]


def test_a_repeated_call_sees_each_assignment_and_keeps_earlier_results(framework):
    w, read, results = pa.variable([0.0], backend=framework), pa.jit(lambda w: w.value), []
    for step in range(3):
        w.assign([step])
        results.append(read(w))
    assert plain(results) == [[0], [1], [2]]


def test_a_repeated_call_takes_every_layout(framework):
    rows = np.arange(6, dtype=np.float32).reshape(2, 3)
    w, act = pa.variable(1.0, backend=framework), pa.jit(lambda w, obs: w.value * obs)
    for obs in (rows, np.asfortranarray(rows), rows[::-1], rows.astype(">f4"), rows):
        assert plain(act(w, obs)) == obs.tolist()


def test_a_repeated_call_on_torch_takes_lazy_and_strided_views():
    import torch  # The other tests also run where it isn't installed.

    x, double = torch.arange(4.0).reshape(2, 2), pa.jit(lambda x: x.view(-1) * 2)
    for view in (x, x, x.T, torch.complex(x, x).conj().imag, x):
        assert double(view).tolist() == (view.reshape(-1) * 2).tolist()


def test_a_repeated_call_on_jax_checks_the_range_in_each_mode():
    x, same = jax.numpy.ones(()), pa.jit(lambda _, n: n)
    with jax_x64():
        assert plain([same(x, np.array(2**40)) for _ in range(2)]) == [2**40] * 2
    for _ in range(2):
        assert plain(same(x, np.array(5))) == 5
        with pytest.raises(pa.ConversionError, match="doesn't fit in int32"):
            same(x, np.array(2**40))


@pytest.mark.parametrize("mode", [jax.disable_jit, lambda: jax.transfer_guard("disallow")])
def test_host_arguments_reach_jax_in_any_mode(mode):
    x, add = jax.numpy.ones(2), pa.jit(lambda x, y: x + y.at[:].get())
    with mode():
        results = [add(x, np.ones(2, np.float32)) for _ in range(2)]
    assert plain(results) == [[2, 2]] * 2


def test_fuse_means_xla_on_tensorflow():
    def fn(w, x):
        is_xla = tf.__internal__.get_enclosing_xla_context() is not None
        return pa.scan(lambda c, row: (c * w.value + row, None), 0.0, x)[0], is_xla

    w, x = pa.variable(2.0, backend="tf"), np.ones(3, np.float32)
    for fuse in (True, False, None):
        found = pa.jit(pa.grad(fn, has_aux=True), fuse=fuse)(w, x)
        assert (plain(found[0].value), found[1]) == (5, bool(fuse))


def test_jit_runs_eagerly_when_tensorflow_is_told_to():
    seen = pa.jit(lambda x: (x, tf.executing_eagerly()))
    tf.config.run_functions_eagerly(True)
    try:
        assert seen(tf.ones(2))[1]
    finally:
        tf.config.run_functions_eagerly(False)
    assert not seen(tf.ones(2))[1]


def test_without_a_compiler_for_torch_the_error_names_the_way_out(tmp_path):
    code = """
        import torch, polyarray as pa
        print(pa.jit(torch.tanh, fuse=False)(torch.zeros(2)).tolist())
        try:
            pa.jit(torch.tanh)(torch.zeros(2))
        except pa.BackendError as error:
            print(error)
    """
    output = run(code, CXX=tmp_path / "absent", TORCHINDUCTOR_CACHE_DIR=tmp_path)
    assert output.startswith("[0.0, 0.0]")
    assert "fuse=False" in output


@pytest.mark.parametrize("source", ["numpy", "torch"])
def test_convert_casts_the_floating_leaves_to_real_variables(backend, source):
    w = pa.variable([1.5], backend=source)
    tree = {"w": w, "tied": w, "n": pa.convert(np.int32([1]), source), "rate": 0.1}
    cast = pa.convert(tree, backend, dtype="BFloat16")
    assert (cast["w"].dtype.name, cast["w"] is cast["tied"], cast["rate"]) == (
        "bfloat16",
        True,
        0.1,
    )
    assert (host(cast["n"]).dtype, w.dtype) == (np.int32, np.float32)
    assert isinstance(cast["w"].value, pa.get_backend(backend).variable_types or object)
    with pytest.raises(pa.ConversionError, match=r"at x: the value 1000000\.0 doesn't fit"):
        pa.convert({"x": pa.convert(np.float32([1e6]), source)}, backend, dtype="float16")
    with pytest.raises(pa.ConversionError, match="can't be int32"):
        pa.convert(tree, backend, dtype="int32")


@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (5, 7), (600, 600)])
def test_a_copy_from_torch_is_aligned_for_jax_at_any_size(shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    for source in (values, values.T):
        copied = pa.convert(pa.convert(source, "torch"), "numpy")
        assert plain(pa.convert(copied, "jax", copy=False)) == source.tolist()
