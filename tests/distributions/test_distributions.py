"""What distributions do at the edges, as nests, and for spaces."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from support import BACKENDS, host, plain

import polyarray as pa
from polyarray import distributions, nest, nn, random
from polyarray.distributions import Bernoulli, Categorical, Joint, Normal, OneHot, TanhNormal, kl

KEY = random.key(0, backend="numpy")
INF = math.inf
SPACE = Dict(
    bounded=Box(np.float32([-2, 0.1]), np.float32([2, 0.3])),
    choice=Discrete(3),
    double=Box(0.1, 0.3, (1,), np.float64),
    free=Box(-INF, INF, (2, 1)),
    half=Box(0, 1, (), np.float16),
    mixed=Box(np.float32([1, -INF, -INF, 0]), np.float32([INF, -1, INF, 1])),
    rest=Tuple([Discrete(2, start=-1), MultiBinary(2), MultiDiscrete([2, 3], start=[5, 0])]),
    whole=Box(254, 255, (1, 2), np.uint8),
)


def on(backend, values):
    return pa.convert(np.float32(values), backend)


def test_a_tanh_normal_is_exact_where_it_saturates(backend):
    policy = TanhNormal(on(backend, 10) - random.normal(KEY).item(), 1)
    value, log_prob = host(pa.jit(TanhNormal.sample_and_log_prob)(policy, KEY))
    # The draw lands at 10. With its own mean there, the noise would cost nothing.
    assert (value, log_prob + random.normal(KEY) ** 2 / 2) == (1, pytest.approx(17.6948, abs=1e-4))
    wide = TanhNormal(on(backend, 0), 1, low=-2, high=2)
    found = host(pa.jit(TanhNormal.log_prob)(wide, np.float32([0, 2, -2, 2.1, np.nan])))
    assert found[0] == pytest.approx(-1.6121, abs=1e-4)
    assert -30 < found[1] == pytest.approx(found[2])
    assert found[3] == -INF
    assert np.isnan(found[4])


def test_masked_choices_add_nothing_and_have_no_gradient(framework):
    def terms(logits):
        policy = Categorical(logits)
        return policy.entropy() + kl(policy, Categorical([0, 0, 0], mask=[1, 1, 0]))

    value, gradient = pa.value_and_grad(terms)(on(framework, [0, 0, -INF]))
    np.testing.assert_allclose([plain(value), *plain(gradient)], [math.log(2), 0, 0, 0], atol=1e-7)
    value, gradient = pa.value_and_grad(lambda x: Bernoulli(x, event_dims=1).entropy())(
        on(framework, [INF, -INF])
    )
    assert plain([value, gradient]) == [0, [0, 0]]


def test_what_is_impossible_has_a_log_prob_of_minus_infinity(backend):
    policy = Categorical(on(backend, [0, 0]), mask=np.int8([1, 0]))
    assert plain(policy.log_prob([0, 1, 2, -1])) == [0, -INF, -INF, -INF]
    assert plain(policy.log_prob([0.0, 0.5])) == [0, -INF]
    assert plain(kl(Categorical([0, 0]), policy)) == INF
    assert plain(OneHot(policy.logits).log_prob([[1, 0], [0, 0], [1, 1]])) == [0, -INF, -INF]
    assert plain(Bernoulli(on(backend, INF)).log_prob([1, 0, 2])) == [0, -INF, -INF]


def test_a_traced_mask_that_leaves_nothing_shows_in_the_log_prob(framework):
    act = pa.jit(lambda x, mask: Categorical(x, mask=mask).sample_and_log_prob(KEY)[1])
    assert plain(act(on(framework, [[0, 0]] * 2), np.array([[0, 0], [0, 1]]))) == [-INF, 0]


def test_a_one_hot_sample_has_the_gradient_of_the_probabilities(framework):
    logits = on(framework, [0, 0])
    assert sorted(plain(OneHot(logits).sample(KEY))) == [0, 1]
    assert plain(pa.grad(lambda p: p.sample(KEY)[0])(OneHot(logits)).logits) == [0.25, -0.25]


def test_a_distribution_comes_out_of_transforms_and_stacks_converts_and_saves(backend, tmp_path):
    vectors = random.normal(KEY, (2, 3, distributions.size(SPACE)))
    make = pa.jit(lambda vector: distributions.for_space(SPACE, vector))
    whole = distributions.for_space(SPACE, vectors)
    value, expected = whole.sample_and_log_prob(KEY)
    pa.save(tmp_path / "policy", nest.stack([make(x) for x in pa.convert(list(vectors), backend)]))
    loaded = pa.load(tmp_path / "policy", backend=BACKENDS[BACKENDS.index(backend) - 1])
    found = host(pa.jit(lambda p: p.sample_and_log_prob(KEY))(loaded))
    for a, b in zip(nest.leaves(found), nest.leaves((value, expected)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3, strict=True)
    mapped = pa.jit(pa.vmap(lambda p, x: p.log_prob(x)))(pa.convert(whole, backend), value)
    np.testing.assert_allclose(host(mapped), expected, atol=0.02)
    assert nest.take(whole, 1).log_prob(nest.take(value, 1)) == pytest.approx(expected[1], abs=0.02)


def test_samples_lie_in_the_space_however_extreme_the_output(backend):
    vectors = random.normal(KEY, (40, distributions.size(SPACE))) * np.float32([[1], [50]] * 20)

    @pa.jit
    def act(vector):
        policy = distributions.for_space(SPACE, vector)
        value = policy.sample(KEY)
        return value, policy.mode(), policy.log_prob(value), kl(policy, policy)

    value, mode, log_prob, divergence = host(act(pa.convert(vectors, backend, dtype="bfloat16")))
    for action in nest.unstack(value) + nest.unstack(mode):
        assert SPACE.contains(nest.map(np.asarray, action)), action
    assert np.isfinite(log_prob).all()
    assert not divergence.any()


@pytest.mark.parametrize("bounds", [(1, INF), (-INF, 1), (-INF, INF), (-3, 5)])
def test_the_density_in_a_box_is_that_of_its_samples(bounds):
    policy = distributions.for_space(Box(*bounds, ()), np.float64([0.3, -0.2]))
    grid = np.linspace(-9, 9, 18001)
    cumulative = np.exp(policy.log_prob(grid)).cumsum() * 1e-3
    samples = np.sort(policy.sample(KEY, 4000))
    assert cumulative[-1] == pytest.approx(1, abs=2e-3)
    assert abs(np.searchsorted(samples, grid) / 4000 - cumulative).max() < 0.03


@pytest.mark.parametrize(
    "pair", [([0, 1], [0, 0, 1]), (np.int8([0, 1]), np.int8([0, 0, 1])), np.bool([0, 1, 0, 0, 1])]
)
def test_masks_are_a_nest_like_the_space(backend, pair):
    space = {"a": Discrete(3), "b": (Box(0, 1), MultiDiscrete([2, 3])), "c": MultiBinary(1)}
    vector = on(backend, np.zeros((4, distributions.size(space))))
    mask = {"a": [0, 1, 0], "b": [None, pair]}
    policy = host(pa.jit(distributions.for_space)(space, vector, mask=mask))
    value = plain(policy.sample(KEY))
    assert (value["a"], value["b"][1]) == ([1] * 4, [[1, 2]] * 4)
    assert plain(policy.parts["b"][1].entropy()) == [0] * 4


def test_a_stochastic_module_acts_in_an_environment(backend):
    class Policy(pa.StochasticModule):
        def __init__(self, space):
            self.space, self.output = space, pa.variable([0.0, 0.0], backend=backend)

        @property
        def distribution(self):
            return distributions.for_space(self.space, self.output)

    env = gym.make("Pendulum-v1")
    action = host(pa.jit(lambda p: p.distribution.sample(KEY))(Policy(env.action_space)))
    assert action == pytest.approx(2 * np.tanh(0.69325 * random.normal(KEY)), rel=1e-4)
    assert env.action_space.contains(action)


def test_the_batch_may_be_left_open(framework):
    space = [Box(0, 1), MultiDiscrete([2, 3])]
    net = nn.Linear(2, distributions.size(space), key=KEY)

    def act(obs):
        policy = distributions.for_space(space, net(obs))
        return policy.log_prob(policy.mode())

    traced = pa.trace(act, pa.VariableSchema([pa.BATCH, 2], "float32"), backend=framework)
    obs = random.normal(KEY, (3, 2))
    np.testing.assert_allclose(host(traced(obs)), act(obs), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Normal(x, [1, 0, 1]), r"at scale\[0, 1\]: expected a positive number, found 0"),
        (lambda x: Normal(x, [1, 1]), r"at scale: .* with \[2, 3\], found \[2\]"),
        (lambda x: Normal(x, 1, event_dims=3), "at event_dims"),
        (lambda x: Normal(x, 1, event_dims=1).log_prob(x[:, :1]), r"ends in \[3\], found \[2, 1\]"),
        (lambda x: Normal(x, None), "at scale: expected an array"),
        (lambda x: TanhNormal(x, 1, low=1), "expected more than low"),
        (lambda x: TanhNormal(x, 1, high=INF), "expected a finite number"),
        (lambda x: TanhNormal(x, 1).entropy(), "no closed form; estimate it as -log_prob"),
        (lambda x: kl(TanhNormal(x, 1), TanhNormal(x, 1, high=2)), "the bounds of p"),
        (lambda x: kl(Normal(x, 1), TanhNormal(x, 1)), "no closed form .* estimate it"),
        (lambda x: kl(Normal(x, 1), Normal(x, 1, event_dims=1)), "expected event_dims=0"),
        (lambda x: kl(Categorical(x), Categorical(x[:, :1])), r"at q: .* ends in \[3\]"),
        (lambda x: Categorical(x, mask=[[1, 0, 0], [0, 0, 0]]), r"at mask\[1\]: .* found none"),
        (lambda x: Categorical(x, mask=[0, -INF, 0]), r"at mask\[1\]: expected 1 for"),
        (lambda x: Categorical(x, mask=[[1], [1]]), "at mask: expected a shape"),
        (lambda x: Categorical(x - INF), r"at logits\[0\]: .* found -inf"),
        (lambda x: Categorical(x[0, 0]), "a last axis of choices"),
        (lambda x: Categorical(x).log_prob([0, 0, 0]), "at value"),
        (lambda x: Joint({"a": x}), "at a: expected a distribution"),
        (lambda x: Joint({}), "at least one"),
        (lambda x: Joint([Normal(x, 1), Categorical(x)]).entropy(), r"at \[1\]: .* event_dims="),
        (lambda x: Joint({"a": Normal(x, 1)}).log_prob({"b": x}), "value lacks 'a'"),
        (lambda x: Joint({"a": TanhNormal(x, 1)}).entropy(), "in part a: .* no closed form"),
        (lambda x: distributions.for_space(Discrete(4), x), r"which is 4, found shape \[2, 3\]"),
        (lambda x: distributions.for_space({"a": Discrete(3)}, x, mask={"b": x}), r"found \['b'\]"),
        (lambda x: distributions.for_space({"a": Discrete(3)}, x, mask=x), "a nest like the space"),
        (
            lambda x: distributions.for_space({"a": Discrete(3)}, x, mask={"a": x}),
            "in part a: at mask",
        ),
        (lambda x: distributions.for_space(MultiBinary(3), x, mask=x), "only choices"),
        (lambda x: distributions.size(Box(1, 1)), "each low to be below its high"),
        (lambda x: distributions.size(Box(-INF, INF, (1,), np.int64)), "tighter bounds"),
    ],
)
def test_what_does_not_fit_is_refused(backend, call, message):
    with pytest.raises(pa.PolyarrayError, match=message):
        call(on(backend, np.zeros((2, 3))))
