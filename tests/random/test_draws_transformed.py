"""A transformed draw gives what the plain call on NumPy gives."""

import numpy as np
from support import host, plain

import polyarray as pa
from polyarray import nest, random

KEY = random.key(5, backend="numpy")


def assert_close(found, expected):
    for (path, a), b in zip(nest.flatten_with_paths(host(found)), nest.leaves(expected)):
        tolerance = 1e-5 if b.dtype.kind == "f" else 0
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0, strict=True, err_msg=str(path))


def everything(key, count, x):
    first, second = random.split(key)
    return {
        "key": random.key(count),
        "fold_in": random.fold_in(first, count),
        "uniform": random.uniform(first, (2, 3), minval=x, maxval=9),
        "normal": random.normal(second, 3),
        "randint": random.randint(first, 4, -2, count),
        "bernoulli": random.bernoulli(first, x / 4),
        "categorical": random.categorical(second, x),
        "permutation": random.permutation(second, 6),
    }


def test_jit_and_trace_follow_traced_keys_seeds_and_bounds(backend):
    example = KEY, np.int32(9), np.float32([1, 2, 3])
    traced = pa.trace(everything, *map(pa.schema_of, example), backend=backend)
    for compiled in [pa.jit(everything, fuse=False), traced]:
        for arguments in [example, (KEY + 1, np.int32(2**31 - 1), np.float32([4, 0, 1]))]:
            assert_close(compiled(*pa.convert(arguments, backend)), everything(*arguments))


def test_vmap_gives_each_row_its_own_draws(backend):
    rows = random.split(KEY, 2), np.int32([1, 700]), np.float32([[1, 2, 3], [3, 0, 1]])
    expected = nest.stack([everything(*row) for row in zip(*rows)])
    assert_close(pa.jit(pa.vmap(everything), fuse=False)(*pa.convert(rows, backend)), expected)


def test_nested_maps_may_take_the_key_from_one_and_the_range_from_the_other(backend):
    def draw(key, top):
        return random.randint(key, 3, 0, top)

    mapped = pa.vmap(pa.vmap(draw, in_axes=(None, 0)), in_axes=(1, None))
    keys, tops = random.split(KEY, 3).T, np.int32([[5, 6, 7], [100, 200, 300]])
    assert_close(mapped(*pa.convert((keys, tops), backend)), mapped(keys, tops))


def test_one_trace_draws_for_every_batch_size(backend):
    def act(key, logits):
        return random.categorical(key, logits), random.bernoulli(key, logits)

    schemas = pa.schema_of(KEY), pa.VariableSchema([pa.BATCH, pa.TIMESTEPS, 3], "float32")
    traced = pa.trace(act, *schemas, backend=backend)
    for shape in [(1, 2, 3), (5, 4, 3)]:
        logits = random.uniform(KEY + 1, shape)
        assert_close(traced(KEY, logits), act(KEY, logits))


def test_gradients_reach_the_bounds_and_pass_the_noise(framework):
    def loss(p, key):
        xp = pa.array_namespace(p)
        drawn = random.uniform(key, 4, minval=p["low"], maxval=p["high"])
        chosen = xp.astype(random.categorical(key, drawn), xp.float32)
        return xp.sum(drawn + p["scale"] * random.normal(key, 4)) + chosen

    p = {"low": np.float32(0), "high": np.float32(2), "scale": np.float32(1)}
    unit, noise = random.uniform(KEY, 4).sum(), random.normal(KEY, 4).sum()
    for gradient in [pa.grad(loss), pa.jit(pa.grad(loss), fuse=False)]:
        found = gradient(pa.convert(p, framework), KEY)
        assert_close(found, {"low": 4 - unit, "high": unit, "scale": noise})


def test_inside_a_transform_numpy_and_numbers_draw_on_its_backend(backend):
    def noisy(x):
        drawn = [random.normal(KEY, 2), random.normal(random.key(1), 2)]
        assert {pa.backend_of(noise).name for noise in drawn} == {pa.backend_of(x).name}
        return x + drawn[0] + drawn[1]

    x = np.float32([1, 2])
    assert_close(pa.jit(noisy, fuse=False)(pa.convert(x, backend)), noisy(x))


def test_a_module_carries_its_key_from_call_to_call(backend):
    class Noise(pa.Module):
        def __init__(self, backend):
            self.key = pa.variable(KEY, trainable=False, backend=backend)

        def __call__(self):
            key, subkey = random.split(self.key.value)
            return key, random.uniform(subkey, 2)

    def run(module):
        step = pa.jit(module, fuse=False)
        for _ in range(3):
            key, values = step()
            module.key.assign(key)
            yield plain(values)

    found = list(run(Noise(backend)))
    assert found == list(run(Noise("numpy")))
    assert len(set(map(tuple, found))) == 3


def test_a_traced_range_that_is_empty_gives_minval(framework):
    def draw(key, top):
        return random.randint(key, 2, 3, top), random.uniform(key, 2, minval=3, maxval=top)

    arguments = pa.convert((KEY, np.int32(1)), framework)
    assert plain(pa.jit(draw, fuse=False)(*arguments)) == ([3, 3], [3, 3])
