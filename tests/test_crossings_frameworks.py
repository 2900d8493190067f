"""As much as a CPU can show of accelerators, and of values that aren't plain arrays."""

import copy

import jax
import numpy as np
import pytest
import torch
from support import plain, run
from torch import distributed
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import polyarray as pa
from polyarray import nest
from polyarray.backend._move import _move_on_device
from polyarray_torch import TorchBackend
from polyarray_torch._devices import Producer


@pytest.mark.parametrize("target", ["numpy", "tensorflow", "jax"])
def test_torch_offers_a_tensor_that_has_history_by_dlpack(target):
    producer = Producer(torch.ones(16, requires_grad=True))
    assert plain(pa.get_backend(target).from_dlpack(producer)) == [1] * 16


@pytest.mark.parametrize("target", ["tensorflow", "jax"])
def test_a_crossing_that_is_refused_is_left_to_the_host(target):
    class OffersAnything(TorchBackend):
        def to_dlpack(self, array):
            return array

    def cross(array):
        return _move_on_device(array, OffersAnything(), pa.get_backend(target), None)

    assert plain(cross(torch.ones(2))) == [1, 1]
    assert cross(torch.ones(2, requires_grad=True)) is None


def test_torch_lists_each_kind_of_accelerator_that_it_has():
    backend = pa.get_backend("torch")
    for kind in ("mps", "xpu"):
        assert backend.device_name(torch.device(kind)) == f"{kind}:0"
        assert (f"{kind}:0" in backend.devices()) == getattr(torch, kind).is_available()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_64_bit_floats_are_refused_on_mps_with_the_fix(dtype):
    with pytest.raises(pa.ConversionError, match=f"can't hold {dtype}; cast"):
        pa.get_backend("torch").to_device(torch.ones(1, dtype=dtype), torch.device("mps"), False)


def test_a_distributed_parameter_stays_distributed(tmp_path):
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        state = {"w": pa.variable([1.0, 2.0], backend="torch")}
        pa.save(tmp_path / "w", state)
        like = nest.map(
            lambda w: torch.nn.Parameter(distribute_tensor(w.detach() * 2, mesh, [Shard(0)])), state
        )
        results = [pa.load(tmp_path / "w", like=like)["w"], copy.deepcopy(like)["w"]]
        assert [x.value.placements for x in results] == [(Shard(0),)] * 2
        assert [x.value.full_tensor().tolist() for x in results] == [[1, 2], [2, 4]]
    finally:
        distributed.destroy_process_group()


def test_a_jax_ref_stays_in_jax():
    tree = {"count": jax.new_ref(jax.numpy.zeros(1))}
    assert pa.convert(tree, "jax")["count"] is tree["count"]
    with pytest.raises(pa.ConversionError, match=r"at count: a jax Ref .* ref\[\.\.\.\]"):
        pa.convert(tree, "torch")


@pytest.mark.parametrize("home", ["jax", "torch"])
def test_a_keras_variable_of_another_backend_is_converted_and_saved(tmp_path, home):
    code = f"""
        import sys
        sys.modules["tensorflow"] = None  # Keras would spend seconds on importing it.
        import keras, polyarray as pa
        class Holder(pa.Module):
            def __init__(self, value):
                self.held = keras.Variable(value)
        holder, fresh = Holder([1.0]), Holder([0.0])
        assert pa.convert([holder.held], {home!r})[0] is holder.held
        pa.save({str(tmp_path / "m")!r}, holder)
        fresh = pa.load({str(tmp_path / "m")!r}, like=fresh)
        print(repr(pa.convert([fresh.held], "numpy")))
        try:
            pa.convert(holder, "numpy")
        except pa.ConversionError as error:
            print(error)
    """
    converted, refused = run(code, KERAS_BACKEND=home).splitlines()
    assert converted == repr([np.ones(1, np.float32)])
    assert refused.startswith(f"at held: a {home} Variable")
