"""The frameworks' own models, optimizers and array types in checkpoints."""

import dataclasses
import tracemalloc
import types

import jax
import keras
import numpy as np
import pytest
import safetensors.torch
import tensorflow as tf
import torch
import transformers
from flax import nnx
from hosted import Holder, Net, X, Y, loss
from support import plain

import polyarray as pa

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TX, TY = torch.tensor(X), torch.tensor(Y)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


class TorchTrainer(pa.Module):
    def __init__(self, kind=torch.optim.Adam, order=1):
        self.net, self.head = Net("torch"), torch.nn.Linear(2, 2)
        self.optimizer = kind(pa.partition(self)[0][::order], lr=0.1)
        self.schedule = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 4])

    def step(self):
        self.optimizer.zero_grad()
        loss(self.net, self.head(TX), TY).backward()
        self.optimizer.step()
        self.schedule.step()


class KerasTrainer(pa.Module):
    def __init__(self, kind=keras.optimizers.Adam):
        self.net, self.head = Net("tensorflow"), keras.layers.Dense(2)
        self.head.build((None, 2))
        self.optimizer = kind(0.1)

    def step(self):
        variables = pa.partition(self.net)[0] + self.head.trainable_weights
        with tf.GradientTape() as tape:
            value = loss(self.net, self.head(X), Y)
        self.optimizer.apply(tape.gradient(value, variables), variables)


@pytest.mark.parametrize("is_fresh", [True, False])
@pytest.mark.parametrize("cls", [TorchTrainer, KerasTrainer])
def test_training_resumes_exactly(path, cls, is_fresh):
    first, like = cls(), cls()
    for trainer in [first] * 3 + [like] * (not is_fresh):
        trainer.step()
    first.save(path)
    second = cls.load(path, like=like)
    for trainer in [first, second] * 3:
        trainer.step()
    assert second.get_param_values().tolist() == first.get_param_values().tolist()


def test_an_optimizer_beside_its_model_resumes_too(path):
    first, like = TorchTrainer(), TorchTrainer()
    first.step()
    pa.save(path, vars(first))
    second = TorchTrainer.__new__(TorchTrainer)
    vars(second).update(pa.load(path, like=vars(like)))
    for trainer in (first, second):
        trainer.step()
    assert second.get_param_values().tolist() == first.get_param_values().tolist()


@pytest.mark.parametrize(
    ("cls", "options", "words"),
    [
        (TorchTrainer, {"kind": torch.optim.SGD}, "of the class Adam"),
        (TorchTrainer, {"order": -1}, "other (shapes|parameters)"),
        (KerasTrainer, {"kind": keras.optimizers.SGD}, "of the class Adam"),
    ],
)
def test_an_optimizer_that_does_not_fit_is_refused_unless_dropped(path, cls, options, words):
    first, like = cls(), cls(**options)
    first.step()
    first.save(path)
    before = like.get_param_values().tolist()
    with pytest.raises(pa.CheckpointError, match=f"optimizer.state +the one .*{words}"):
        cls.load(path, like=like, partial=True)
    assert like.get_param_values().tolist() == before
    second = cls.load(path, like=like, rename={"optimizer": None})
    assert second.get_param_values().tolist() == first.get_param_values().tolist()
    second.step()
    assert second.get_param_values().tolist() != first.get_param_values().tolist()


def test_an_optimizer_on_one_side_only_is_refused_unless_asked_for(path):
    full, bare = TorchTrainer(), TorchTrainer()
    bare.optimizer = bare.schedule = None
    full.save(path)
    with pytest.raises(pa.CheckpointError, match=r"optimizer.state +in the file, but not in like"):
        pa.load(path, like=bare)
    pa.load(path, like=bare, rename=lambda name: None if name.endswith(".state") else name)
    bare.save(path)
    with pytest.raises(pa.CheckpointError, match=r"optimizer.state +missing from the file"):
        pa.load(path, like=full)
    assert pa.load(path, like=full, partial=True).optimizer is full.optimizer
    full.save(path, skip=["optimizer", "schedule.state", "head.bias"])
    like = TorchTrainer()
    pa.load(path, like=like)
    assert torch.equal(like.head.weight, full.head.weight)
    assert not torch.equal(like.head.bias, full.head.bias)


def test_a_model_in_a_plain_object_is_written_and_a_freeze_reaches_its_optimizer(path):
    first, like = [types.SimpleNamespace(trainer=TorchTrainer()) for _ in range(2)]
    first.trainer.step()
    pa.freeze(first.trainer.net)
    pa.save(path, first)
    second = pa.load(path, like=like)
    for run in (first, second):
        run.trainer.step()
    assert plain(pa.nest.leaves(second.trainer)) == plain(pa.nest.leaves(first.trainer))
    assert torch.equal(like.trainer.head.weight, first.trainer.head.weight)


def test_a_bare_tensor_that_an_optimizer_trains_stays_its_own(path):
    def make(value):
        log_alpha = torch.full([1], value, requires_grad=True)
        return Holder(log_alpha=log_alpha, optimizer=torch.optim.Adam([log_alpha]))

    pa.save(path, make(2.0))
    loaded = pa.load(path, like=make(0.0))
    assert loaded.log_alpha is loaded.optimizer.param_groups[0]["params"][0]
    assert loaded.log_alpha == 2


def test_a_changed_byte_leaves_a_model_as_it_was(path):
    source, like = [torch.nn.Linear(512, 512) for _ in range(2)]
    pa.save(path, source)
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    before = like.bias.tolist()
    with pytest.raises(pa.CheckpointError, match="tensor 'weight' doesn't match its checksum"):
        pa.load(path, like=like)
    assert like.bias.tolist() == before


@dataclasses.dataclass
class Ring:
    rows: object
    size: int
    act: object


jax.tree_util.register_dataclass(Ring, ["rows"], ["size", "act"])


def test_the_numbers_in_a_frameworks_container_come_from_the_file(path):
    pa.save(path, Ring(np.ones(2), 7, abs))
    loaded = pa.load(path, like=Ring(np.zeros(2), 0, max))
    assert (loaded.rows.tolist(), loaded.size, loaded.act) == ([1, 1], 7, max)


class Stateful(torch.nn.Linear):
    def __init__(self, extra):
        super().__init__(1, 1)
        self.extra = extra
        self.register_buffer("cache", torch.zeros(1), persistent=False)

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


@pytest.mark.parametrize(
    "extra", [41, torch.ones(3), {"n": (1, "a"), "t": [torch.ones(2)]}], ids=str
)
def test_extra_state_comes_back(path, extra):
    Holder(net=torch.nn.Sequential(torch.compile(Stateful(extra)))).save(path)
    like = Holder(net=torch.nn.Sequential(Stateful(0)))
    assert repr(Holder.load(path, like=like).net[0].extra) == repr(extra)
    assert "net.0.cache" not in safetensors.torch.load_file(path)


@pytest.mark.parametrize("wrap", [(torch.compile, lambda x: x), (lambda x: x, torch.compile)])
def test_a_state_dict_loads_whichever_side_is_compiled(path, wrap):
    source, target = Stateful(torch.ones(2)), Stateful(None)
    safetensors.torch.save_file(wrap[0](source).state_dict(), path)
    pa.load(path, like=wrap[1](target))
    assert (target.bias, target.extra.tolist()) == (source.bias, [1, 1])
    target = Stateful(None)
    Holder(net=wrap[0](source)).save(path)
    Holder.load(path, like=Holder(net=wrap[1](target)))
    assert target.bias == source.bias


def test_extra_state_that_no_file_can_hold_is_refused(path):
    model = Stateful([torch.ones(1), np.ones(1, complex)])
    with pytest.raises(pa.CheckpointError, match=r"at _extra_state\[1\]: .*complex128"):
        pa.save(path, model)
    pa.save(path, model, skip="_extra_state")
    assert sorted(safetensors.torch.load_file(path)) == ["bias", "weight"]


def test_a_buffer_that_is_also_a_leaf_stays_shared(path):
    like = Holder(norm=torch.nn.BatchNorm1d(1))
    like.mean = like.norm.running_mean.add_(1)
    like.save(path)
    like.mean.zero_()
    loaded = Holder.load(path, like=like)
    assert loaded.mean is loaded.norm.running_mean
    assert loaded.mean == 1


def test_rounding_is_refused_unless_asked_for_and_overflow_changes_nothing(path):
    like = torch.nn.Linear(1, 1).half()
    pa.save(path, {"weight": np.float32([[1.0001]]), "bias": np.float32([0])})
    with pytest.raises(pa.CheckpointError, match=r"at weight: .* pass dtype='float16'"):
        pa.load(path, like=like)
    pa.load(path, like=like, dtype=torch.float16)
    pa.save(path, {"weight": np.float32([[2]]), "bias": np.float32([1e6])})
    with pytest.raises(pa.CheckpointError, match=r"at bias: .* doesn't fit in float16"):
        pa.load(path, like=like, dtype="float16")
    assert like.weight == 1
    with pytest.raises(pa.CheckpointError, match="meta device"):
        pa.load(path, like=like.to("meta"))
    pa.save(path, {"t": np.ones(1)})
    with pytest.raises(pa.CheckpointError, match="at t: jax would round its float64 to float32"):
        pa.load(path, backend="jax")
    assert pa.load(path, backend="jax", dtype="float32")["t"] == 1


def test_like_may_have_several_frameworks(path):
    like = {name: pa.variable(0.0, backend=name) for name in ("jax", "tensorflow", "torch")}
    pa.save(path, like)
    assert all(pa.backend_of(x).name == name for name, x in pa.load(path, like=like).items())


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_typed_key_comes_back(path, impl):
    keys = jax.random.split(jax.random.key(1, impl=impl))
    data = jax.random.key_data(keys)
    pa.save(path, {"key": keys})
    for loaded in (pa.load(path, backend="jax"), pa.load(path, like={"key": keys[::-1]})):
        assert (loaded["key"] == keys).all()
    assert plain(pa.load(path)) == plain(pa.load(path, like={"key": data})) == plain({"key": data})
    pa.save(path, {"key": data})
    assert (pa.load(path, like={"key": keys[::-1]})["key"] == keys).all()


def test_tensorflows_strings_come_back(path):
    pa.save(path, tf.constant([[b"a", b"\xff\0"]]))
    assert (
        pa.load(path, backend="tf").numpy().tolist()
        == pa.load(path).tolist()
        == [[b"a", b"\xff\0"]]
    )


def tf_noise():
    model = tf.Module()
    model.stream, model.drop = tf.random.Generator.from_seed(0), keras.layers.Dropout(0.5)
    return model, lambda model: model.drop(model.stream.normal([16]), training=True)


def nnx_noise():
    return nnx.Dropout(0.5, rngs=nnx.Rngs(np.random.randint(99))), lambda x: x(np.ones(16))


def torch_noise():
    stream = torch.Generator().manual_seed(np.random.randint(2**31))
    return stream, lambda stream: torch.rand(4, generator=stream)


def keras_noise():
    return keras.random.SeedGenerator(), lambda stream: keras.random.normal([4], seed=stream)


@pytest.mark.parametrize("make", [tf_noise, nnx_noise, torch_noise, keras_noise])
def test_random_streams_go_on(path, make):
    (model, draw), (other, _) = make(), make()
    draw(model)
    Holder(net=model).save(path)
    assert plain(draw(Holder.load(path, like=Holder(net=other)).net)) == plain(draw(model))


def test_what_a_model_keeps_outside_its_variables_is_refused(path):
    model = tf.Module()
    model.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
    tree = Holder(a=model, b=keras.layers.IntegerLookup(name="ids"), c=keras.metrics.Mean())
    with pytest.raises(pa.CheckpointError, match=r"(?s)3 problems.* a.table .* b.ids .* c +a Mean"):
        pa.save(path, tree)
    pa.save(path, tree, skip=["a.table", "b.ids", "c"])
    assert pa.load(path, like=tree).c is tree.c


def test_the_frameworks_functions_and_settings_come_from_like(path):
    code = [jax.nn.relu, jax.nn.gelu, jax.numpy.tanh, torch.relu, tf.nn.relu, keras.ops.relu]
    settings = [torch.float32, torch.device("cpu"), tf.float32, jax.devices()[0], gpt2().config]
    net = torch.nn.Linear(1, 1)
    tree = Holder(code=code, settings=settings, net=net, call=net.forward, fn=lambda x: net(x))
    pa.save(path, tree)
    loaded = pa.load(path, like=tree)
    assert (loaded.code, loaded.settings, loaded.call) == (code, settings, net.forward)


def gpt2(width=4):
    sizes = {"n_layer": 2, "n_head": 1, "vocab_size": 5, "n_positions": 4, "n_embd": width}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


def test_a_hugging_face_folder_loads_in_the_memory_of_one_tensor_and_goes_back(tmp_path):
    source, like, ids = gpt2(256), gpt2(256), torch.tensor([[1, 2]])
    source.save_pretrained(tmp_path / "shards", max_shard_size="2MB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 2
    tracemalloc.start()
    pa.load(tmp_path / "shards", like=Holder(lm=like), rename=lambda name: f"lm.{name}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * max(x.nbytes for x in source.parameters())
    like.config.save_pretrained(tmp_path / "back")
    pa.save(tmp_path / "back" / "model.safetensors", like, metadata={"format": "pt"})
    back = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "back")
    assert torch.equal(back(ids).logits, source(ids).logits)


def test_a_bridged_model_may_return_its_own_output_class():
    model, x = gpt2(), jax.numpy.ones((1, 2, 4))

    def bridged(use_cache):
        return pa.bridge(lambda x: model(inputs_embeds=x, use_cache=use_cache), "torch")

    eager, traced = bridged(False)(x), jax.jit(bridged(False))(x)
    assert pa.nest.structure(traced) == pa.nest.structure(eager)
    np.testing.assert_array_equal(traced.logits, eager.logits)
    with pytest.raises(pa.BackendError, match=r"at result\.\w+: .*Cache, .* return a dict"):
        jax.jit(bridged(True))(x)
