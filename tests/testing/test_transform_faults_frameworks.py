"""Each law of transforms and loops catches a JAX backend that breaks it."""

import jax
import pytest

import polyarray as pa
from polyarray.backend import Derivatives
from polyarray.testing import BackendContract
from polyarray_jax import JaxBackend

Loops, Sound = type(JaxBackend.loops), JaxBackend()


def ignores_cotangents(fn, arrays, wanted):
    outputs, pullback = Sound.vjp(fn, arrays, wanted)
    return outputs, lambda _: pullback(list(map(jax.numpy.ones_like, outputs)))


def drops_the_gradient(call, arrays):
    return call.run(jax.lax.stop_gradient(arrays))


class StopsNothing(Derivatives):
    def stop(self, backend, array):
        return array


class ScansOnlyForwards(Loops):
    def scan(self, fn, carry, xs, length, reverse):
        return super().scan(fn, carry, xs, length, False)


class CutsTheGradient(Loops):
    def scan(self, *arguments):
        return jax.lax.stop_gradient(super().scan(*arguments))


class AlwaysAgrees(Loops):
    def cond(self, pred, if_true, if_false, arrays):
        return if_true(arrays)


class SelectsAfterBoth(Loops):
    def cond(self, pred, if_true, if_false, arrays):
        return [jax.numpy.where(pred, *pair) for pair in zip(if_true(arrays), if_false(arrays))]


class ReadsTheNearestRow(type(JaxBackend.rows)):
    def take(self, xp, array, indices, axis):
        return jax.numpy.take(array, indices, axis, mode="clip")


def copies_without_a_gradient(array, device, copy):
    return Sound.to_device(jax.lax.stop_gradient(array), device, copy)


class StepsFirst(Loops):
    def while_loop(self, go_on, step, carry):
        return super().while_loop(go_on, step, step(carry))


class SealsInSilence(Loops):
    def seal(self, arrays):
        return jax.lax.stop_gradient(arrays)


FAULTS = [
    ("vjp", ignores_cotangents, "a_pullback_uses_its_cotangents_and_can_be_called_again"),
    ("custom_vjp", drops_the_gradient, "a_custom_gradient_is_used"),
    ("derivatives", StopsNothing(), "stop_gradient_keeps_the_value_alone"),
    (
        "jit",
        lambda fn: lambda arrays: fn(pa.convert(arrays, "jax")),
        "jit_and_trace_run_the_python_once",
    ),
    ("trace", lambda fn, specs: fn, "jit_and_trace_run_the_python_once"),
    ("loops", ScansOnlyForwards(), "scan_is_a_loop_in_either_direction"),
    ("loops", CutsTheGradient(), "a_gradient_reaches_what_a_loop_closes_over"),
    ("loops", AlwaysAgrees(), "cond_gives_the_chosen_branch"),
    ("loops", SelectsAfterBoth(), "the_other_branch_of_cond_adds_nothing_to_a_gradient"),
    ("rows", ReadsTheNearestRow(), "a_traced_index_out_of_range_picks_no_row"),
    ("to_device", copies_without_a_gradient, "a_gradient_passes_through_convert"),
    ("is_traced", lambda array: False, "a_traced_array_says_so_and_has_no_device"),
    ("loops", StepsFirst(), "while_loop_tests_before_each_step"),
    ("loops", SealsInSilence(), "no_gradient_passes_through_while_loop"),
]


class Contract(BackendContract):
    backend_name, max_examples = "jax", 8


@pytest.mark.parametrize(("member", "broken", "law"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_broken_member_is_caught(monkeypatch, member, broken, law):
    monkeypatch.setattr(pa.get_backend("jax"), member, broken, raising=False)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        getattr(Contract(), f"test_{law}")()
