"""Holds each distribution to torch.distributions, and its samples to SciPy."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import host
from torch import distributions as peers

import polyarray as pa
from polyarray import distributions
from polyarray.distributions import Bernoulli, Categorical, Joint, Normal, OneHot, TanhNormal

KEY = pa.random.key(0, backend="numpy")
P, Q = np.random.default_rng(0).normal(0, 0.7, (2, 2, 3)).astype(np.float32)
STRETCH = [peers.TanhTransform(), peers.AffineTransform(1.0, 2.0)]
CASES = {
    "normal": (
        lambda x: Normal(x, 0.5 + x * x, event_dims=1),
        lambda x: peers.Independent(peers.Normal(x, 0.5 + x * x), 1),
    ),
    "tanh": (
        lambda x: TanhNormal(x, 0.5 + x * x, low=-1, high=3),
        lambda x: peers.TransformedDistribution(peers.Normal(x, 0.5 + x * x), STRETCH),
    ),
    "categorical": (Categorical, lambda x: peers.Categorical(logits=x)),
    "one_hot": (OneHot, lambda x: peers.OneHotCategorical(logits=x)),
    "bernoulli": (
        lambda x: Bernoulli(x, event_dims=2),
        lambda x: peers.Independent(peers.Bernoulli(logits=x), 2),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_equal_torchs(backend, case):
    (ours, theirs), has_entropy = CASES[case], case != "tanh"
    value = ours(P).sample(KEY, 4)

    def terms(make, kl, x, other, value):
        p = make(x)
        return [p.log_prob(value), kl(p, make(other)), *([p.entropy()] if has_entropy else [])]

    def found(x, has_gradient=backend != "numpy"):
        values = terms(ours, distributions.kl, x, Q, value)
        if not has_gradient:
            return values
        xp = pa.array_namespace(x)
        total = pa.grad(lambda x: sum(map(xp.sum, terms(ours, distributions.kl, x, Q, value))))
        return [*values, total(x)]

    x, given = torch.tensor(P, requires_grad=True), torch.tensor(value).float()
    expected = terms(theirs, peers.kl_divergence, x, torch.tensor(Q), given)
    expected += torch.autograd.grad(sum(term.sum() for term in expected), x)
    # Eagerly, JAX would compile each operation of the gradient on its own.
    for run in (lambda x: found(x, False) if backend == "jax" else found(x), pa.jit(found)):
        for a, b in zip(host(run(pa.convert(P, backend))), host(expected)):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, strict=True)
    drawn, log_prob = host(ours(pa.convert(P, backend)).sample_and_log_prob(KEY, 4))
    np.testing.assert_allclose(drawn, value, atol=1e-5, strict=True)
    np.testing.assert_allclose(log_prob, host(expected[0]), rtol=1e-4, atol=1e-4)
    mode = theirs(x).mode if has_entropy else 1 + 2 * x.tanh()
    np.testing.assert_allclose(host(ours(pa.convert(P, backend)).mode()), host(mode), atol=1e-6)


def test_samples_fit_and_the_parts_of_a_joint_are_independent(backend):
    def draw(x):
        parts = [Normal(x[0], 2), TanhNormal(x[1], 0.5), Categorical(x), OneHot(x), Bernoulli(x[2])]
        return Joint(parts).sample(KEY, 5000)

    x = P[0]
    normal, squeezed, index, hot, flag = host(pa.jit(draw)(pa.convert(x, backend)))
    counts = special.softmax(x.astype(float)) * 5000
    tests = [
        stats.kstest(normal, stats.norm(x[0], 2).cdf),
        stats.kstest(np.arctanh(squeezed), stats.norm(x[1], 0.5).cdf),
        stats.chisquare(np.bincount(index), counts),
        stats.chisquare(hot.sum(0, float), counts),
        stats.binomtest(flag.sum(), 5000, float(special.expit(x[2]))),
        stats.pearsonr(normal, squeezed),
        stats.pearsonr(index, hot.argmax(1)),
    ]
    assert min(test.pvalue for test in tests) > 0.005


def test_continuous_samples_are_reparameterised(framework):
    def total(loc, scale):
        value, log_prob = TanhNormal(loc, scale).sample_and_log_prob(KEY)
        return value + log_prob + Normal(loc, scale).sample(KEY)

    loc, scale = given = [torch.tensor(x, requires_grad=True) for x in (0.3, 0.4)]
    x = loc + scale * pa.random.normal(KEY).item()
    peer = peers.TransformedDistribution(peers.Normal(loc, scale), STRETCH[:1])
    expected = torch.autograd.grad(x.tanh() + peer.log_prob(x.tanh()) + x, given)
    found = pa.grad(total, argnums=(0, 1))(*pa.convert(host(given), framework))
    np.testing.assert_allclose(host(found), expected, rtol=1e-4)
