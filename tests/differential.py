"""Makes small random programs, and compares each backend's answer with plain Python's.

For a long run: `python tests/differential.py FIRST_SEED COUNT [BACKEND ...]`.
"""

import random
import sys
import types
from typing import NamedTuple

import ml_dtypes
import numpy as np

import polyarray as pa

# Each step makes an array of the shape and dtype that `{a}` and `{b}` have.
ELEMENTWISE = """
{a} + {b}; {a} - {b}; {a} * {b}; -{a} * 0.5; {a} / (1 + {b} * {b}); xp.square({a}); {a} ** 2
xp.maximum({a}, {b}); xp.minimum({a}, {b}); xp.maximum({a}, 0); xp.minimum(1, {a}); abs({a})
xp.clip({a}, -1, 1); xp.clip({a}, {b}, 2); xp.abs({a}); xp.sign({a}); xp.floor({a}); xp.round({a})
xp.where({a} > {b}, {a}, 0.5); xp.multiply({a}, {b} > 0); xp.hypot({a}, {b}); xp.tanh({a})
xp.floor_divide({a}, 1.5); xp.remainder({a}, 1.5); xp.logaddexp({a}, {b}); xp.log1p(xp.abs({a}))
xp.pow(xp.abs({a}), xp.ceil(xp.clip({b}, 0, 2))); xp.copysign({a}, {b} + 0.125)
xp.astype(xp.astype({a}, xp.int8), {a}.dtype); xp.where(xp.isnan({a}), {b}, {a})
ops.relu({a}); ops.sigmoid({a}); ops.softplus({a}); ops.gelu({a}); ops.erf({a})
pa.stop_gradient({a}); nest.where(xp.any({b} > 1), [{a}], [{b}])[0]; nest.stack([{a}, {b}])[1, ...]
{b} + xp.sum({a}, axis=-1, keepdims=True); xp.cumulative_sum({a}, axis=-1); xp.flip({a}, axis=-1)
{b} * xp.prod({a}, axis=-1, keepdims=True); xp.cumulative_prod({a}, axis=-1); xp.sort({a})
xp.sort({a}, descending=True); xp.roll({a}, 1, axis=-1); ops.softmax({a}); ops.log_softmax({a})
{b} + xp.linalg.vector_norm({a}, axis=-1, keepdims=True); {b} + ops.logsumexp({a}, -1, True)
{b} + xp.linalg.vector_norm({a}, axis=-1, keepdims=True, ord=1)
{b} + xp.vecdot({a}, {b})[..., None]
xp.take_along_axis({a}, xp.argsort({b}), axis=-1); xp.concat([{a}, {b}[..., :1]], axis=-1)[..., 1:]
ops.einsum("...i,...j->...i", {a}, {b})
xp.sum(xp.matmul({a}[..., None], {b}[..., None, :]), axis=-2)
{a} + xp.astype(pa.random.randint(key, tuple({a}.shape), -1, 2), {a}.dtype)
xp.where(pa.random.bernoulli(key, 0.5, tuple({a}.shape)), {a}, {b})
"""
# These need a last axis of size 3.
OF_ROWS = """
{b} - xp.max({a}, axis=-1, keepdims=True); {b} * xp.min({a}, axis=-1, keepdims=True)
{b} + xp.mean({a}, axis=-1, keepdims=True); {b} + xp.std({a}, axis=-1, keepdims=True)
{b} + xp.var({a}, axis=-1, keepdims=True); ops.layer_norm({a}, eps=0.5); ops.top_k({a}, 3)[0]
{b} * ops.one_hot(xp.argmax({a}, axis=-1), 3, {a}.dtype); xp.diff({a}, prepend={b}[..., :1])
{b} + xp.astype(xp.argmin({a}, axis=-1, keepdims=True), {a}.dtype)
nest.take({a}, [2, 0, 0], axis=-1); nest.put({a}, [1, 1, 0], {b}, axis=-1, add=True)
nest.put({a}, [2], {b}[..., :1], axis=-1); nest.take({a}, pa.random.permutation(key, 3), axis=-1)
xp.moveaxis(xp.linspace({a}[..., 0], {b}[..., 1], 3), 0, -1); xp.repeat({a}, 2, axis=-1)[..., 1:4]
ops.pad({a}, [(0, 0)] * (len({a}.shape) - 1) + [(1, 0)], 1)[..., :3]
xp.reshape(ops.max_pool(line({a}), 2, 1, "same"), tuple({a}.shape))
xp.reshape(ops.avg_pool(line({a}), 2, 1, "same"), tuple({a}.shape))
xp.reshape(ops.conv(line({a}), xp.ones((2, 1, 1), dtype={a}.dtype), 1, "same"), tuple({a}.shape))
"""
# `{f}` and `{g}` are expressions in `x` and `y`. Those that map or scan take an axis off.
TRANSFORMS = {
    "jit": ["T.jit(lambda x, y: {f})({a}, {b})", "T.jit(lambda x: {f})({a})"],
    "vmap": [
        "T.vmap(lambda x, y: {f})({a}, {b})",
        "(lambda y: T.vmap(lambda x: {f})({a}))(xp.sum({b}, axis=0))",
    ],
    "grad": ["pa.grad(lambda x, y: xp.sum(({f}) * y))({a}, {b})"],
    "scan": [
        "T.scan(lambda x, y: (({f}),) * 2, xp.sum({a}, axis=0), {b})[1]",
        "{a} + T.scan(lambda x, y: ({f}, None), xp.sum({a}, axis=0), {b}, reverse=True)[0]",
    ],
    "cond": [
        "T.cond(xp.any({a} > 0.75), lambda x, y: {f}, lambda x, y: {g}, {a}, {b})",
        "T.cond(xp.any({b} > 0.75), lambda x: {g}, lambda x: {f}, {a})",
    ],
    "while_loop": ["x * repeated(lambda x: {f}, {a}, xp.count_nonzero({b} > 0.25))"],
}
FINITE = [0, 0, 0, 1, 1, -1, 0.5, -0.5, 2, -2]
# XLA turns a product with a mask into a selection, and nothing lies evenly between infinities.
_NEED_FINITE = ("one_hot", "multiply", "linspace")
DTYPES = [np.float32] * 4 + [np.float16, ml_dtypes.bfloat16]


class Program(NamedTuple):
    text: str
    x: np.ndarray
    y: np.ndarray


def _steps(table):
    return [step.strip() for line in table.strip().splitlines() for step in line.split(";")]


def generate(seed):
    draw = random.Random(seed)
    nesting = draw.choices(list(TRANSFORMS), k=draw.choice([1, 2, 2, 3, 3, 3]))
    shape = [2] * (sum(name in ("vmap", "scan") for name in nesting) + draw.randrange(2)) + [3]
    if draw.random() < 0.15:
        shape[draw.randrange(len(shape))] = 0
    steps = _steps(ELEMENTWISE) + _steps(OF_ROWS) * bool(shape[-1])
    # A gradient means nothing where a value isn't finite.
    is_wild = "grad" not in nesting and draw.random() < 0.4
    if is_wild:
        steps = [x for x in steps if not any(word in x for word in _NEED_FINITE)]

    def step(a, b):
        # As arguments, so that a transform is written, and run, only once.
        return f"(lambda a, b: {draw.choice(steps).format(a='a', b='b')})({a}, {b})"

    def expression(names):
        if not names:
            return step(step("x", "y"), draw.choice("xy"))
        form = draw.choice(TRANSFORMS[names[0]])
        inner = form.format(f=expression(names[1:]), g=step("y", "x"), a="x", b="y")
        return step(inner, "y") if draw.random() < 0.5 else f"({inner})"

    values, dtype = FINITE + [np.nan, np.inf, -np.inf] * is_wild, draw.choice(DTYPES)
    x, y = np.reshape(draw.choices(values, k=2 * np.prod(shape)), (2, *shape)).astype(dtype)
    return Program(expression(nesting), x, y)


def _plain(xp):
    """Python's own loops. With no rows, one of zeros shows the shape."""

    def rows(x):
        return [x[i, ...] for i in range(x.shape[0])] or [xp.sum(x, axis=0)]

    def vmap(fn):
        return lambda *xs: xp.stack(list(map(fn, *map(rows, xs))))[: xs[0].shape[0], ...]

    def scan(fn, carry, xs, reverse=False):
        ys = []
        for row in rows(xs)[: xs.shape[0]][:: -1 if reverse else 1]:
            carry, y = fn(carry, row)
            ys.append(y)
        return carry, xp.stack(ys) if ys and not reverse else xs

    def while_loop(go_on, step, carry):
        while go_on(carry):
            carry = step(carry)
        return carry

    return types.SimpleNamespace(
        jit=lambda fn: fn,
        vmap=vmap,
        scan=scan,
        cond=lambda pred, f, g, *args: (f if pred else g)(*args),
        while_loop=while_loop,
    )


def run(program, backend, is_plain=False, dtype=None):
    xp = pa.get_backend(backend).xp
    transforms = _plain(xp) if is_plain else pa

    def repeated(fn, x, count):
        first = xp.astype(count, xp.int32) % 3, x
        last = transforms.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, fn(s[1])), first)
        return pa.stop_gradient(last[1])

    names = {"pa": pa, "ops": pa.ops, "nest": pa.nest, "xp": xp, "T": transforms}
    names |= {"repeated": repeated, "key": pa.convert(pa.random.key(0), backend)}
    names["line"] = lambda x: xp.reshape(x, (int(np.prod(x.shape[:-1])), 3, 1))
    arrays = pa.convert([x.astype(dtype or x.dtype) for x in program[1:]], backend)
    with np.errstate(all="ignore"):
        return np.asarray(pa.convert(eval(f"lambda x, y: {program.text}", names)(*arrays), "numpy"))


def _are_close(found, expected, dtype):
    tolerance = {"float16": 0.02, "bfloat16": 0.12}.get(dtype.name, 1e-3)
    found, expected = found.astype(float), expected.astype(float)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)


def check(program, backends):
    """Give whether the program could be judged: rounding alone decides some 16-bit ones."""
    frameworks = [name for name in backends if name != "numpy"]
    judges = frameworks if "pa.grad" in program.text else ["numpy", *frameworks]
    if not judges:
        return False
    dtype = program.x.dtype
    expected = run(program, judges[0], is_plain=True)
    if dtype.itemsize < 4 and not _are_close(run(program, judges[0], True, "f4"), expected, dtype):
        return False
    for backend in judges:
        for is_plain in (True, False):
            found = run(program, backend, is_plain)
            assert (found.dtype, found.shape) == (dtype, program.x.shape), (backend, program)
            assert _are_close(found, expected, dtype), (
                f"{backend}, {'plain' if is_plain else 'transformed'}: {program}\n"
                f"found {found!r}\nexpected {expected!r}"
            )
    return True


if __name__ == "__main__":
    first, count, *backends = sys.argv[1:]
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(generate(seed), backends or ["torch", "jax", "tensorflow"])
        except Exception as error:
            print(f"{seed}: {type(error).__name__}: {error}\n{generate(seed).text}\n", flush=True)
