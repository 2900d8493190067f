"""What a recorded graph could get wrong: held models, ambient modes, and checks in kernels."""

import contextlib
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from support import plain, run

import polyarray as pa


class Holder(pa.Module):
    def __init__(self, net):
        self.net = net

    def __call__(self, x):
        return self.net(x)


class Config:
    def __init__(self):
        self.offset = 0


class Shift(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config = Config()
        self.register_buffer("base", torch.zeros(2))

    def forward(self, x):
        return x + self.base + self.config.offset


CHANGES = {
    "eval": lambda net: net[1].eval(),
    "attribute": lambda net: setattr(net[1], "p", 0.0),
    "config": lambda net: setattr(net[2].config, "offset", 3),
    "buffer": lambda net: setattr(net[2], "base", torch.ones(2)),
    "in place": lambda net: net[2].base.add_(1),
    "layer": lambda net: net.__setitem__(1, torch.nn.Tanh()),
    "append": lambda net: net.append(torch.nn.Sigmoid()),
    "hook": lambda net: net[2].register_forward_hook(lambda *parts: parts[-1] + 1),
    "dtype": lambda net: net[2].double(),
    "data": lambda net: setattr(net[2].base, "data", torch.full((1,), 4.0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_inside_a_held_model_shows_in_the_next_call(change):
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(1.0), Shift())
    module, x = Holder(net), torch.ones(2)
    calls = [pa.jit(module), pa.jit(net), pa.jit(lambda x: module(x))]
    calls.append(pa.trace(module, pa.schema_of(x), backend="torch"))
    assert plain([call(x) for call in calls]) == [[0, 0]] * 4
    CHANGES[change](net)
    for call in calls:
        torch.testing.assert_close(call(x), net(x).detach())


def test_switching_between_two_modes_of_a_model_traces_each_once():
    net, runs = torch.nn.Sequential(torch.nn.Dropout(1.0)), []
    call = pa.jit(lambda module, x: runs.append(1) or module(x))
    for is_training in (True, False) * 3:
        net.train(is_training)
        assert plain(call(Holder(net), torch.ones(1))) == [not is_training]
    assert len(runs) == 2


def test_a_keras_model_with_weights_is_traced_once():
    net, runs = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), []
    call, x = pa.jit(lambda x: runs.append(1) or net(x)), tf.ones((1, 1))
    for value in range(3):
        net.set_weights([np.float32([[value]]), np.float32([0])])
        assert plain(call(x)) == [[value]]
    assert len(runs) == 1


def test_a_change_inside_a_keras_model_shows_too():
    net = keras.Sequential([keras.Input((1,)), keras.layers.Rescaling(2.0)])
    call, x = pa.jit(Holder(net)), tf.ones((1, 1))
    assert plain(call(x)) == [[2]]
    net.layers[0].scale = 3.0
    assert plain(call(x)) == [[3]]


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_every_mix_of_ambient_modes_gives_what_the_plain_call_gives():
    layer = torch.nn.Linear(2, 2)

    def fn(x):
        return layer(x) @ x, torch.ones(1)

    x = torch.ones(2, 2)
    calls = [pa.jit(fn), pa.trace(fn, pa.schema_of(x), backend="torch")]
    for cast, grad, dtype in itertools.product(
        [torch.bfloat16, None, torch.float16],
        [torch.inference_mode, torch.no_grad, torch.enable_grad],
        [torch.float32, torch.float64],
    ):
        with torch.autocast("cpu", cast, enabled=cast is not None), grad(), default_dtype(dtype):
            expected = fn(x)
            for call in calls:
                torch.testing.assert_close(call(x), expected)
        with torch.no_grad():
            layer.bias += 1


def test_a_variable_or_a_model_made_in_inference_mode_can_be_assigned():
    with torch.inference_mode():
        module = Holder(torch.nn.Linear(1, 1, bias=False))
        module.w = pa.variable([1.0], backend="torch")
        gradient = pa.grad(lambda w: (w.value**2).sum())(module.w)
    module.set_param_values([2, 3])
    module.w.assign([4])
    (module.w.value**2).sum().backward()
    assert plain([module.get_param_values(), module.w.value.grad, gradient.value]) == [
        [2, 4],
        [8],
        [2],
    ]


def test_an_index_out_of_range_in_a_compiled_function_raises():
    code = """
        import torch, polyarray as pa
        from torch.nn import functional
        torch.set_num_threads(2)

        def everything(x, i):
            rows = i[:, :, None].expand(-1, -1, 64)
            return [
                pa.nest.take({"obs": x}, i[0])["obs"],
                x[i[1]],
                x.gather(0, rows[2]),
                functional.embedding(i[3], x),
                x.index_put((i[4],), x[:256]),
                x.scatter_add(0, rows[5], x[:256]),
                x.index_add(0, i[6], x[:256]),
                x[:, 0].take(i[7]),
                functional.cross_entropy(x.T.repeat(4, 1), i[8], reduction="none"),
                rows[0].repeat(4, 1) // (1000 - rows[9].repeat(4, 1)),
            ]

        x, good = torch.randn(1000, 64), torch.arange(256).repeat(10, 1)
        compiled = pa.jit(everything, fuse=True)
        for row in range(10):
            bad = good.clone()
            bad[row, 7] = 1000
            try:
                compiled(x, bad)
            except (IndexError, ZeroDivisionError) as error:
                print(error)
        torch.testing.assert_close(compiled(x, good), everything(x, good))
    """
    assert run(code).splitlines() == [
        *["an index is out of range for an axis of size 1000, in a compiled function"] * 9,
        "an integer was divided by zero, in a compiled function",
    ]


@pytest.mark.parametrize("name", ["tensorflow", "torch"])
def test_it_raises_without_a_compiler_too(name):
    x, indices = pa.convert([np.ones((3, 2), np.float32), np.int32([0, 3])], name)
    with pytest.raises((IndexError, RuntimeError, tf.errors.InvalidArgumentError)):
        pa.jit(pa.nest.take, fuse=False)(x, indices)


def test_inductor_compiles_loops_and_a_bad_index_in_one_raises():
    output = run(
        """
        import torch, polyarray as pa

        def fn(w, indices):
            def step(total, index):
                factor = pa.cond(index > 0, lambda: pa.nest.take(w, index), lambda: 1.0)
                return total * factor, None
            return pa.scan(step, 1.0, indices)[0]

        w, gradient = torch.tensor([2.0, 3.0]), pa.jit(pa.grad(fn), fuse=True)
        print(gradient(w, torch.tensor([1, 0, 1])).tolist())
        try:
            gradient(w, torch.tensor([1, 7, 1]))
        except IndexError:
            print("refused")
        """
    )
    assert output.splitlines() == ["[0.0, 6.0]", "refused"]


def test_a_compiled_function_outlives_a_change_in_the_number_of_threads():
    code = """
        import os, torch, polyarray as pa
        torch.set_num_threads(os.cpu_count())
        total, x = pa.jit(lambda x: (x * x).sum(), fuse=True), torch.ones(1_000_000)
        print(total(x).item())
        torch.set_num_threads(os.cpu_count() + 1)
        print(total(x).item())
    """
    assert run(code).split() == ["1000000.0"] * 2


@pytest.mark.parametrize("read", [float, torch.Tensor.tolist, lambda x: (x.detach() * 2).item()])
def test_a_closed_over_tensor_that_python_reads_is_current(read):
    for scale in (torch.tensor(2.0), torch.nn.Parameter(torch.tensor(2.0), requires_grad=False)):
        call = pa.jit(lambda x, scale=scale: x * read(scale))
        for _ in range(2):
            assert call(torch.ones(())) == read(scale)
            scale.add_(1)


@pytest.mark.parametrize(
    "transform",
    [
        pa.jit,
        pa.vmap,
        lambda fn: pa.jit(lambda x: pa.scan(lambda _, row: (None, fn(row)), None, x)[1]),
        lambda fn: pa.grad(lambda x: (fn(x) ** 2).sum() / 2 / 3),
    ],
)
def test_torchs_forward_mode_passes_through_a_transform(transform):
    forward, x = torch.autograd.forward_ad, torch.tensor([3.0, 3.0])
    transformed = transform(lambda x: x * pa.stop_gradient(x))
    transformed(x)
    with forward.dual_level():
        found = forward.unpack_dual(transformed(forward.make_dual(x, torch.ones(2)))).tangent
    assert found.tolist() == [3, 3]


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize("is_trace", [False, True], ids=["jit", "trace"])
def test_the_form_of_a_result_may_depend_on_the_device(is_trace, repeats):
    def fn(x):
        traced.append(x.device.type)
        return {"meta": x + 1} if x.is_meta else [x * 2, x.device.type]

    traced, schema = [], pa.VariableSchema([2], "float32")
    compiled = pa.trace(fn, schema, backend="torch") if is_trace else pa.jit(fn)
    for device in ["cpu", "meta"] * 4:
        x = torch.ones(2, device=device)
        for result in [compiled(x) for _ in range(repeats)]:
            assert list(result) == ["meta"] if x.is_meta else plain(result) == [[2, 2], "cpu"]
    assert is_trace or len(traced) <= 5


def test_a_static_result_follows_a_parameter_and_the_grad_mode():
    w, x = torch.nn.Parameter(torch.ones(())), torch.ones(2)
    read = pa.jit(lambda x: (x + 1, w.item()))
    mode = pa.jit(lambda x: (x + 1, torch.is_grad_enabled()), history=True)
    for value in (1, 2, 1):
        w.data.fill_(value)
        with torch.set_grad_enabled(value == 1):
            assert [(read(x)[1], mode(x)[1]) for _ in range(4)] == [(value, value == 1)] * 4
