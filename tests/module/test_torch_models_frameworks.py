"""Gradients and updates of torch models, in a Module or alone, against torch's own."""

import copy
import functools
import gc
import itertools
import types
import weakref

import numpy as np
import pytest
import torch
from hosted import Holder
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import polyarray as pa
from polyarray import nest, optim

X = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
jit = functools.partial(pa.jit, fuse=False)
WAYS = {"eager": lambda fn: fn, "jit": jit}


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))


def tied():
    net = mlp()
    net[2].weight = net[0].weight
    return net


def partly_frozen():
    net = mlp()
    net[0].requires_grad_(False)
    return net


def normalized():
    return nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 4))


def parametrized():
    net = mlp()
    parametrizations.weight_norm(net[0]), parametrizations.spectral_norm(net[2])
    return net


def normed_by_a_hook():
    with pytest.warns(FutureWarning):
        return nn.utils.weight_norm(nn.Linear(4, 4))


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.gain = nn.Linear(4, 4), nn.Linear(4, 4), nn.Parameter(torch.ones(4))
        self.a.register_forward_hook(self.scaled)
        self.b.register_forward_pre_hook(lambda layer, args: args[0] + self.gain)

    def scaled(self, layer, args, result):
        return result * self.gain

    def forward(self, x):
        return self.b(self.a(x))


class Recurrent(nn.LSTM):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x):
        return super().forward(x)[0]


class Averaging(nn.Linear):
    """Updates its buffers in each way that torch doesn't count as a write."""

    def __init__(self):
        super().__init__(4, 4)
        for name in "abcmv":
            self.register_buffer(name, torch.ones(4))

    def forward(self, x):
        y = super().forward(x)
        mean = y.detach().mean(0)
        self.a.data.add_(mean)
        self.b.data = self.b + mean
        self.c = self.c + mean
        return y + nn.functional.batch_norm(y, self.m, self.v, training=True) + self.a + self.c


MODELS = [tied, partly_frozen, normalized, parametrized, normed_by_a_hook, Hooked, Recurrent]


def loss(model, x=X):
    return (model.net(x) - x.flip(0)).square().mean()


def step(model, opt, x=X):
    grads, _ = optim.clip_by_global_norm(pa.grad(loss)(model, x), 0.5)
    return opt.update(model, grads)


def trained_by_torch(net, steps=3):
    opt = torch.optim.AdamW(net.parameters(), 0.01, weight_decay=0.1)
    for _ in range(steps):
        opt.zero_grad()
        loss(Holder(net=net)).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        opt.step()
    return net.state_dict()


def twins(make):
    return [(torch.manual_seed(0), make())[1] for _ in range(2)]


def start(net):
    model = Holder(net=net)
    return model, optim.AdamW(model, 0.01, weight_decay=0.1)


@pytest.mark.parametrize("make", [*MODELS, Averaging])
def test_training_follows_torchs_own_loop_and_is_traced_once(make, way):
    (net, twin), runs = twins(make), []
    before = [x.detach().clone() for x in net.parameters()]
    (model, opt), run = start(net), way(lambda *args: runs.append(1) or step(*args))
    for _ in range(3):
        model, opt = run(model, opt)
    assert_close(model.net.state_dict(), trained_by_torch(twin))
    assert len(runs) == (1 if way is jit else 3)
    assert_close(list(net.parameters()), before, rtol=0, atol=0)
    assert type(model.net) is type(net)
    kinds = [[(type(x), x.requires_grad) for x in y.parameters()] for y in (model.net, net)]
    assert kinds[0] == kinds[1]


@pytest.mark.parametrize("make", [tied, normalized])
def test_training_in_a_scan_follows_it_too(make, way):
    net, twin = twins(make)
    loop = way(lambda *carry: pa.scan(lambda c, x: (step(*c, x), None), carry, X.expand(3, 8, 4)))
    assert_close(loop(*start(net))[0][0].net.state_dict(), trained_by_torch(twin))


def test_a_compiled_step_follows_it_too():
    net, twin = twins(normalized)
    (model, opt), run = start(net), pa.jit(step, fuse=True)
    for _ in range(3):
        model, opt = run(model, opt)
    assert_close(model.net.state_dict(), trained_by_torch(twin))


@pytest.mark.parametrize(
    ("make", "transform"),
    [
        *itertools.product([normalized, Averaging], [jit, pa.grad]),
        (normalized, lambda fn: lambda model: pa.vjp(fn, model)),
        (normalized, lambda fn: pa.grad(pa.remat(fn))),
        (normalized, lambda fn: jit(pa.grad(pa.remat(fn)))),
        (normalized, lambda fn: jit(lambda model: pa.vjp(pa.remat(fn), model)[0])),
    ],
)
def test_a_transform_updates_the_statistics_as_the_plain_call_does(make, transform):
    net, twin = twins(make)
    run = transform(loss)
    for _ in range(2):
        run(Holder(net=net)), twin(X)
    assert_close(net.state_dict(), twin.state_dict())


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_a_norm_may_run_twice_in_one_loss(norm, way):
    def both(net):
        return (net(X.reshape(2, 4, 4)) * net(X.reshape(2, 4, 4).exp())).sum()

    net, twin = twins(lambda: nn.Sequential(nn.Linear(4, 4), norm(4, track_running_stats=True)))
    grads = way(pa.grad(both))(net)
    both(twin).backward()
    assert_close(grads[0].weight, twin[0].weight.grad)
    assert_close(net.state_dict(), twin.state_dict())


def test_a_loop_updates_statistics_though_it_drops_the_result(way):
    net, twin = twins(normalized)
    loop = way(lambda net: pa.scan(lambda own, x: (own(x), (own, None))[1], net, X.view(2, 4, 4)))
    twin(X[:4]), twin(X[4:])
    assert_close(loop(net)[0].state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    "run",
    [
        lambda model: pa.vmap(lambda m, w: loss(m) * w, in_axes=(None, 0))(model, X[0]),
        lambda model: pa.cond(X[0, 0] < 9, loss, loss, model),
    ],
)
def test_statistics_that_would_be_lost_are_refused(run):
    model = Holder(net=normalized())
    with pytest.raises(pa.BackendError, match="updated a model's 1.*evaluation mode"):
        run(model)
    assert model.net[1].num_batches_tracked == 0
    model.net.eval()
    assert run(model).isfinite().all()


@pytest.mark.parametrize(
    ("name", "new", "words"),
    [
        ("calls", lambda y: 1, "changed Linear.calls"),
        ("_calls", lambda y: 1, "changed Linear._calls"),
        ("counts", lambda y: {"calls": 1}, "changed Linear.counts.calls"),
        ("is_ready", lambda y: True, "changed Linear.is_ready"),
        ("_is_ready", lambda y: True, "changed Linear._is_ready"),
        ("training", lambda y: False, "changed Linear.training"),
        ("phase", lambda y: "late", "changed Linear.phase"),
        ("counts", lambda y: {}, "changed Linear.counts.calls"),
        ("bias", lambda y: None, "changed Linear._parameters.bias"),
        ("act", lambda y: nn.Tanh(), "changed Linear._modules.act"),
        ("last", lambda y: y, "made Linear.last"),
    ],
)
def test_any_other_state_that_would_be_lost_is_refused(name, new, words):
    net = nn.Linear(4, 4)
    net.calls, net._calls, net.counts, net.is_ready = 0, 0, {"calls": 0}, False
    net.register_forward_hook(lambda layer, _, y: setattr(layer, name, new(y)))
    with pytest.raises(pa.BackendError, match=words):
        pa.grad(loss)(Holder(net=net))


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.eval(),
        lambda net: net[0].register_forward_hook(lambda *_: None),
        lambda net: net[0].weight.register_hook(torch.neg),
        lambda net: net[2].bias.requires_grad_(),
        lambda net: setattr(net[0].weight, "seen", True),
    ],
)
def test_a_change_to_the_copy_is_refused(change, way):
    net = mlp()
    net[2].requires_grad_(False)
    with pytest.raises(pa.BackendError, match="changed Sequential.* outside the function"):
        way(pa.grad(lambda net: (change(net), net(X).sum())[1]))(net)


def test_a_change_that_is_undone_is_none(way):
    def scored(net):
        result = net.eval()(X).sum()
        net.train()
        return result

    net = normalized()
    assert_close(way(pa.value_and_grad(scored))(net)[0], scored(net))


def test_dropout_draws_anew_and_follows_the_mode(way):
    model, run = Holder(net=nn.Sequential(nn.Linear(4, 4), nn.Dropout())), way(pa.grad(loss))
    for is_training in (True, False, True):
        model.net.train(is_training)
        first, second = [run(model).net[0].weight for _ in range(2)]
        assert torch.equal(first, second) != is_training


def test_a_bare_model_has_gradients_that_read_by_path_and_add_up(way):
    net, run = tied(), way(pa.grad(lambda net, x: net(x).square().sum()))
    total = nest.map(lambda a, b: (a + b) / 2, run(net, X[:4]), run(net, X[4:]))
    (net(X).square().sum() / 2).backward()
    expected = {(0, "weight"): net[0].weight, (0, "bias"): net[0].bias, (2, "bias"): net[2].bias}
    assert_close(dict(nest.flatten_with_paths(total)), {k: x.grad for k, x in expected.items()})
    assert total[2].weight is total[0].weight
    assert total[0].weight.grad_fn is None


def test_what_is_closed_over_is_a_constant_though_it_is_also_passed(way):
    net = nn.Linear(4, 1, bias=False)
    grads = way(pa.grad(lambda own: (own.weight * net.weight).sum()))(net)
    assert_close(grads.weight, net.weight)


def test_a_layer_that_two_models_share_stays_tied(way):
    trunk = nn.Linear(4, 4)
    model = Holder(a=nn.Sequential(trunk, nn.Tanh()), b=trunk)
    grads = way(pa.grad(lambda m: (m.a(X) * m.b(X)).sum()))(model)
    (model.a(X) * model.b(X)).sum().backward()
    assert grads.a[0].weight is grads.b.weight
    assert_close(grads.b.weight, trunk.weight.grad)


def test_a_function_tells_trainable_weights_by_their_class_and_flag():
    def penalty(m, x):
        state = m.net.state_dict(keep_vars=True).values()
        weights = [p for p in state if isinstance(p, nn.Parameter)]
        return sum(p.square().sum() * (2 + p.requires_grad) for p in weights) + x.sum()

    model, x = Holder(net=normalized()), torch.zeros(2)
    model.net[2].bias.requires_grad_(False)
    expected = penalty(model, x).detach()
    ways = [
        pa.jit(penalty),
        pa.jit(penalty, history=False),
        lambda m, x: pa.vmap(penalty, in_axes=(None, 0))(m, x)[0],
        lambda m, x: pa.value_and_grad(penalty, argnums=1)(m, x)[0],
        pa.jit(lambda m, x: pa.scan(lambda m, row: (m, penalty(m, row)), m, x)[1][0]),
    ]
    for way in ways:
        assert_close(way(model, x).detach(), expected)
    assert not ways[1](model, x).requires_grad


DERIVED = [
    lambda m: nest.map(torch.neg, m),
    lambda m: nest.stack([m, m]),
    lambda m: nest.replace({"m": m, "n": 0}, {"n": 1}),
    lambda m: optim.polyak(m, m, 0.5),
]


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_parameter_that_is_held_outside_its_model_too_is_never_untied(is_bare):
    w = pa.variable(torch.eye(4), backend="torch")
    model = Holder(net=nn.Linear(4, 4), w=w.value if is_bare else w)
    norm = jit(lambda m: pa.grad(loss)(m).net.weight.norm())
    for _ in range(4):  # The tie must show in calls that have been repeated without it.
        norm(model)
    model.net.weight = w.value
    carried = lambda m: pa.scan(lambda c, x: (c, None), m, X)  # noqa: E731
    for refused in (pa.grad(loss), norm, jit(lambda m: m), carried, *DERIVED):
        with pytest.raises(pa.PolyarrayError, match="also held outside|are one variable"):
            refused(model)
    assert_close(jit(loss)(model), loss(model))
    assert pa.grad(loss, argnums=1)(model, X).shape == X.shape


def test_a_model_in_a_plain_object_is_never_passed_by():
    model = Holder(net=mlp(), helper=types.SimpleNamespace(head=mlp()))
    for refused in (pa.grad(loss), *DERIVED):
        with pytest.raises(pa.NestError, match="helper.head: this Sequential is in a plain object"):
            refused(model)
    model.helper.head.requires_grad_(False)
    assert step(model, optim.SGD(model, 0.1))[0].helper is model.helper


def test_a_parameter_keeps_its_attributes(way):
    def masked(model):
        weight = model.net.weight
        return (weight * weight.mask).sum() * weight.gain * (weight.owner() is model.net)

    model = Holder(net=nn.Linear(4, 4))
    vars(model.net.weight).update(gain=2, mask=torch.eye(4), owner=weakref.ref(model.net))
    run = way(lambda m, opt: opt.update(m, pa.grad(masked)(m)))
    new, opt = run(*run(model, optim.SGD(model, 1)))
    assert_close(new.net.weight, model.net.weight - 4 * torch.eye(4))
    assert new.net.weight.mask.data_ptr() != model.net.weight.mask.data_ptr()
    assert sorted(vars(new.net.weight)) == ["gain", "mask", "owner"]
    assert pa.convert(new, "torch").net.weight.gain == 2
    new.net.weight.gain = 0
    assert_close(run(new, opt)[0].net.weight, new.net.weight)


@pytest.mark.parametrize("inner", [lambda fn: fn, pa.remat])
@pytest.mark.parametrize("cls", [nn.Embedding, nn.EmbeddingBag])
def test_a_sparse_embedding_has_its_gradient_in_full(cls, inner, way):
    net, tokens = cls(3, 2, sparse=True), torch.tensor([[0, 1, 1]])
    found = way(pa.grad(inner(lambda net: net(tokens).square().sum())))(net)
    net(tokens).square().sum().backward()
    assert_close(found.weight, net.weight.grad.to_dense())


@pytest.mark.parametrize("is_own", [False, True])
def test_a_checkpoint_has_its_gradient_unless_it_is_reentrant(is_own, way):
    def total(net, is_reentrant):
        x = (net[0] if is_own else other)(X)
        return checkpoint(net[2], x, use_reentrant=is_reentrant).sum()

    net, other = mlp(), mlp()
    assert way(pa.grad(total))(net, False)[2].bias.tolist() == [8] * 4
    with pytest.raises(pa.BackendError, match="use_reentrant=False"):
        way(pa.grad(total))(net, True)


def test_a_loop_may_close_over_a_batch_norm_that_it_does_not_update():
    def total(net, xs):
        return pa.scan(lambda c, x: (c, net(x)), 0.0, xs)[1].square().sum()

    net, xs = normalized(), X.view(2, 4, 4)
    with pytest.raises(pa.BackendError, match="a loop closes over"):
        jit(pa.grad(total))(net, xs)
    with pytest.raises(pa.BackendError, match="evaluation mode"):
        pa.vmap(lambda x: net(x))(xs)
    net(X)
    expected = torch.autograd.grad(net.eval()(X).square().sum(), list(net.parameters()))
    assert_close(tuple(jit(pa.grad(total))(net, xs).parameters()), expected)


def test_a_gradient_passes_through_a_loop_that_carries_a_batch_norm(way):
    def total(net):
        return pa.scan(lambda own, x: (own, own(x)), net, X.view(2, 4, 4))[1].square().sum()

    net = normalized()
    found = way(pa.grad(total))(net)
    sum(net(x).square().sum() for x in X.view(2, 4, 4)).backward()
    assert_close(found[0].weight, net[0].weight.grad)


def test_the_other_derivatives_agree_with_torchs(way):
    net = tied()
    names, weights = zip(*net.named_parameters())
    expected = torch.func.jacrev(
        lambda *w: torch.func.functional_call(net, dict(zip(names, w)), X[0]), (0, 1, 2)
    )(*weights)
    found = way(pa.jacobian(lambda net: net(X[0])))(net)
    assert_close(tuple(found.parameters()), expected)
    ones = nest.map(torch.ones_like, net)
    moved = way(lambda net, ones: pa.jvp(lambda net: net(X[0]), (net,), (ones,))[1])(net, ones)
    assert_close(moved, sum(x.flatten(1).sum(1) for x in expected))
    for same in (pa.remat(lambda net: net(X[0])), lambda net: pa.remat(net)(X[0])):
        grads = way(pa.grad(lambda net, same=same: same(net)[0]))(net)
        assert_close(list(grads.parameters()), [x[0] for x in expected])
    rows = way(pa.vmap(pa.grad(lambda net, x: net(x)[0]), in_axes=(None, 0)))(net, X)
    assert_close(rows[0].weight[0], expected[0][0])


def test_stop_gradient_reaches_one_layer(way):
    net = mlp()
    grads = way(pa.grad(lambda net: net[2](pa.stop_gradient(net[0])(X)).sum()))(net)
    assert (grads[0].weight.any(), grads[2].weight.all()) == (False, True)


def test_a_mask_reads_by_path_and_maps_with_its_model():
    model = Holder(net=nn.Sequential(partly_frozen(), nn.BatchNorm1d(4)))
    mask = pa.is_trainable(model)
    assert [mask.net[0][0].bias, mask.net[0][2].bias, mask.net[1].running_mean] == [0, 1, 0]
    assert nest.structure(mask) == nest.structure(model)
    zeroed = nest.map(lambda x, on: x * 0 if on else x, model, mask)
    assert (zeroed.net[0][0].bias.all(), zeroed.net[0][2].bias.any()) == (True, False)


def test_decay_takes_the_paths_that_freeze_does():
    model = Holder(net=tied())
    opt = optim.AdamW(model, 1, weight_decay=1, decay_where=lambda p: p == ("net", 2, "weight"))
    new = opt.update(model, nest.map(torch.zeros_like, model))[0]
    assert (new.net[0].weight.any(), new.net[0].bias.all()) == (False, True)


def test_partition_rebuilds_it_around_other_arrays():
    model = Holder(net=tied(), w=pa.variable(1.0, backend="torch"))
    arrays, rebuild = pa.partition(model)
    assert_close(rebuild([x * 2 for x in arrays]).get_param_values(), model.get_param_values() * 2)


def test_a_mapped_model_shares_nothing_that_changes():
    online = normalized()
    target = nest.map(lambda x: x, online).eval()
    before = copy.deepcopy(target.state_dict())
    online.register_forward_hook(lambda *_: 0)
    trained_by_torch(nn.Sequential(*online))
    assert_close(target.state_dict(), before)
    assert target(X).shape == X.shape
    moved = optim.polyak(target, online, 0.25)
    assert_close(moved[1].running_mean, online[1].running_mean / 4)
    assert (moved.training, online.training) == (False, True)


def test_replace_shares_no_model():
    model = Holder(net=mlp(), count=0)
    assert nest.replace(model, {"count": 1}).net[0].bias.data_ptr() != model.net[0].bias.data_ptr()


def test_replace_ties_the_trees_own_layers_to_the_new_ones(way):
    model, head = Holder(net=mlp(), target=None, last=None, head=None), nn.Linear(4, 4)
    new = way(lambda m: nest.replace(m, {"target": m.net, "last": nn.Sequential(m.net[2])}))(model)
    assert new.target[2].bias is new.last[0].bias is new.net[2].bias
    assert new.net[2].bias.data_ptr() != model.net[2].bias.data_ptr()
    assert nest.replace(model, {"head": head}).head is head


def test_a_population_stacks_maps_and_comes_apart():
    members = [Holder(net=tied()) for _ in range(2)]
    stacked = nest.stack(members)
    assert_close(pa.vmap(loss)(stacked)[1], loss(members[1]))
    assert_close(loss(nest.take(stacked, 1)), loss(members[1]))


def test_models_with_other_layers_are_not_mapped_together():
    with pytest.raises(pa.NestError, match="other static data"):
        nest.stack([nn.Sequential(nn.Linear(1, 1), act) for act in (nn.ReLU(), nn.Tanh())])


def test_a_run_resumes_exactly(way, tmp_path):
    run = way(step)
    state = run(*start(normalized()))
    pa.save(tmp_path / "run", state)
    resumed = run(*pa.load(tmp_path / "run", like=start(normalized())))
    assert_close(nest.leaves(resumed), nest.leaves(run(*state)), rtol=0, atol=0)


def test_no_step_keeps_an_earlier_model_alive(way):
    (model, opt), run, old = start(normalized()), way(step), []
    model, opt = run(model, opt)
    gc.collect()
    gc.disable()
    try:
        for _ in range(3):
            old.append(weakref.ref(model.net[0].weight))
            model, opt = run(model, opt)
        assert [x() for x in old] == [None] * 3
    finally:
        gc.enable()


def test_models_that_hold_themselves_do_not_pile_up():
    net, old = Hooked(), []
    net.big = nn.Parameter(torch.empty(2**24, device="meta"))
    for _ in range(8):
        old.append(weakref.ref(net))
        net = nest.map(torch.clone, net)
    assert sum(x() is not None for x in old) <= 3


def test_a_function_that_would_use_the_old_model_is_refused():
    net = mlp()
    with pytest.raises(pa.NestError, match="make it a method"):
        pa.grad(loss)(Holder(layers=net, net=net[0].forward))


def with_a_gradient_hook(net):
    net[0].weight.register_hook(torch.zeros_like)
    return net


class Special(nn.Parameter):
    pass


def with_a_subclass(net):
    net[0].bias = Special(torch.ones(4))
    return net


def with_a_module(net):
    net.head = Call(torch.tanh)
    return net


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*changes between calls")
@pytest.mark.parametrize(
    "seal",
    [
        torch.jit.script,
        lambda net: nn.Sequential(pa.as_native(Call(net))),
        with_a_gradient_hook,
        with_a_module,
        with_a_subclass,
    ],
)
def test_a_model_that_cannot_be_rebuilt_runs_but_has_no_gradient(seal):
    model = Holder(net=seal(mlp()), w=pa.variable(1.0, backend="torch"))
    if seal is with_a_subclass:
        with pytest.raises(pa.BackendError, match="subclass of Parameter"):
            jit(loss)(model)
    else:
        assert_close(jit(loss)(model), loss(model))
    for refused in (pa.grad(loss), pa.stop_gradient, pa.is_trainable, *DERIVED):
        with pytest.raises(pa.PolyarrayError, match="net: .* can't be rebuilt"):
            refused(model)


class Call(pa.Module):
    def __init__(self, net):
        self.net, self.gain = net, pa.variable(np.float32(1), backend="torch")

    def __call__(self, x):
        return self.net(x) * self.gain.value
