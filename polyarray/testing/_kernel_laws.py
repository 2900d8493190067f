"""Laws of `polyarray.ops`, which hold for a backend's own kernels and for its namespace."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

import polyarray as pa
from polyarray import nest, ops
from polyarray.backend import HostArray
from polyarray.testing._laws import Laws, to_numpy

_SEEDS = st.integers(0, 2**16).map(np.random.default_rng)


def _normal(rng: np.random.Generator, *shape: int) -> HostArray:
    return rng.normal(size=shape).astype(np.float32)


def _logits(rng: np.random.Generator) -> HostArray:
    """Draw rows with masked entries, of which the first has no others."""
    x = 4 * _normal(rng, 3, 4)
    x[0] = x[rng.random(x.shape) < 0.3] = -math.inf
    return x


def _windows() -> st.SearchStrategy[dict[str, Any]]:
    """Draw a shape, and settings that suit a window of size 3."""

    def of_rank(rank: int) -> st.SearchStrategy[dict[str, Any]]:
        def each(entries: st.SearchStrategy[Any]) -> st.SearchStrategy[list[Any]]:
            return st.lists(entries, min_size=rank, max_size=rank)

        pairs = each(st.tuples(st.integers(0, 2), st.integers(0, 2)))
        return st.fixed_dictionaries(
            {
                "space": each(st.integers(5, 6)),
                "stride": each(st.integers(1, 2)),
                "padding": st.sampled_from(["same", "valid"]) | pairs,
            }
        )

    return st.sampled_from([2, 1, 3]).flatmap(of_rank)


class KernelLaws(Laws):
    def _assert_as_on_numpy(self, fn: Callable[..., Any], *arrays: Any, **settings: Any) -> None:
        found = nest.leaves(fn(*self._native(arrays), **settings))
        for y, expected in zip(found, nest.leaves(fn(*arrays, **settings)), strict=True):
            assert pa.backend_of(y) is self.backend
            expected = np.asarray(expected, self.backend.narrow(expected.dtype))
            np.testing.assert_allclose(to_numpy(y), expected, rtol=1e-4, atol=1e-4, strict=True)

    def test_activations_agree_with_numpy_and_do_not_overflow(self) -> None:
        @self._for_all(_SEEDS, st.booleans())
        def law(rng: np.random.Generator, approximate: bool) -> None:
            x = np.append(3 * _normal(rng, 8), np.array([-3e38, -100, 0, 100, 3e38], np.float32))
            for fn in (ops.relu, ops.sigmoid, ops.softplus, ops.erf):
                self._assert_as_on_numpy(fn, x)
            self._assert_as_on_numpy(ops.gelu, x, approximate=approximate)

    def test_negative_infinity_is_a_mask(self) -> None:
        @self._for_all(_SEEDS, st.sampled_from([-1, 0]))
        def law(rng: np.random.Generator, axis: int) -> None:
            for fn in (ops.softmax, ops.log_softmax, ops.logsumexp):
                self._assert_as_on_numpy(fn, _logits(rng), axis=axis)

    def test_layer_norm_agrees_with_numpy(self) -> None:
        @self._for_all(_SEEDS, st.integers(0, 2))
        def law(rng: np.random.Generator, count: int) -> None:
            parameters = _normal(rng, count, 5)
            self._assert_as_on_numpy(ops.layer_norm, _normal(rng, 2, 5), *parameters, eps=0.01)

    def test_top_k_gives_ties_to_the_lower_index(self) -> None:
        @self._for_all(_SEEDS, st.sampled_from([3, 0, 1, 40]))
        def law(rng: np.random.Generator, k: int) -> None:
            self._assert_as_on_numpy(ops.top_k, _normal(rng, 2, 40).round(), k=k)

    def test_einsum_one_hot_and_pad_agree_with_numpy(self) -> None:
        @self._for_all(_SEEDS, st.sampled_from(["bij,jk->bki", "...i,ij", "bii,ik->k"]))
        def law(rng: np.random.Generator, pattern: str) -> None:
            x, y = _normal(rng, 2, 3, 3), _normal(rng, 3, 4)
            self._assert_as_on_numpy(lambda *arrays: ops.einsum(pattern, *arrays), x, y)
            self._assert_as_on_numpy(ops.one_hot, rng.integers(-2, 6, 9, np.int32), n=4)
            self._assert_as_on_numpy(ops.pad, y, widths=[(0, 1), (2, 0)], value=-1.5)

    def test_conv_agrees_with_numpy(self) -> None:
        @self._for_all(_SEEDS, _windows(), st.integers(1, 2), st.sampled_from([1, 2, 4]))
        def law(rng: np.random.Generator, drawn: Any, dilation: int, groups: int) -> None:
            space = drawn.pop("space")
            x, kernel = _normal(rng, 2, *space, 4), _normal(rng, *[3] * len(space), 4 // groups, 4)
            self._assert_as_on_numpy(ops.conv, x, kernel, dilation=dilation, groups=groups, **drawn)

    def test_a_pool_leaves_its_padding_out(self) -> None:
        @self._for_all(_SEEDS, _windows())
        def law(rng: np.random.Generator, drawn: Any) -> None:
            x = _normal(rng, 2, *drawn.pop("space"), 2) - 5
            for fn in (ops.max_pool, ops.avg_pool):
                self._assert_as_on_numpy(fn, x, window=3, **drawn)

    def test_attention_sees_only_what_is_neither_masked_nor_later(self) -> None:
        @self._for_all(_SEEDS, st.booleans(), st.booleans())
        def law(rng: np.random.Generator, is_masked: bool, causal: bool) -> None:
            q, (k, v) = _normal(rng, 2, 3, 2, 5), _normal(rng, 2, 2, 4, 2, 5)
            masks = [np.isfinite(_logits(rng))] * is_masked
            self._assert_as_on_numpy(ops.attention, q, k, v, *masks, causal=causal)

    def test_masks_and_ties_have_definite_gradients(self) -> None:
        self._require("vjp")
        xp = self.backend.xp

        def slopes(fn: Callable[[Any], Any], values: Any) -> Any:
            x = self._native(np.array(values, np.float32))
            return to_numpy(pa.grad(lambda given: xp.sum(fn(given)))(x)).ravel().tolist()

        logits = [[0, -math.inf], [-math.inf, -math.inf]]
        assert slopes(ops.relu, [-1, 0, 1]) == [0, 0, 1]
        assert slopes(ops.softmax, logits) == [0, 0, 0, 0]
        assert slopes(lambda x: ops.logsumexp(x, -1), logits) == [1, 0, 0, 0]
        assert slopes(lambda x: ops.max_pool(x, 2), [[[1], [1]]]) == [1, 0]
