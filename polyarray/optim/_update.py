"""Runs an optimizer's rule on each parameter that trains, in 32 bits or more."""

import collections
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import polyarray as pa
from polyarray import nest
from polyarray._inputs import (
    arrays,
    cast,
    format_path,
    held,
    is_array,
    is_complex,
    is_variable,
    number,
    paired,
    shown,
    wide,
)
from polyarray.backend import Array
from polyarray.optim._trees import compiled

Step = Callable[[str, Array, Array, Any], tuple[Array, Any]]

_SMALL = 2**12
"""Up to this many elements, starting an operation costs more than a copy does."""


def named(params: Any) -> dict[str, Any]:
    """Give the leaves by their paths as text, such as `layers[0].weight`."""
    return {format_path(path): leaf for path, leaf in nest.flatten_with_paths(params)}


@compiled
def update(old: Any, params: Any, grads: Any, may_stack: bool) -> tuple[Any, Any]:
    xp, leaves = pa.array_namespace(old, params), named(params)
    if leaves.keys() != old.state.keys():
        name = min(leaves.keys() ^ old.state.keys())
        raise pa.NestError(
            f"at params: the optimizer was made for a nest with{'out' * (name in leaves)} {name}; "
            "pass the nest that it was made for, or make a new optimizer"
        )
    gradients, new = paired(params, grads, "params", "grads"), nest.map(lambda x: x, old)
    new.count = _renewed(old.count, old.count.value + 1)
    # A subclass's rule may take a norm, so only the class's own word counts.
    stacks = may_stack and vars(type(old)).get("_is_elementwise")
    groups: dict[Any, dict[str, Any]] = collections.defaultdict(dict)
    chosen = nest.leaves(pa.is_trainable(params))
    for (name, weight), gradient, is_chosen in zip(leaves.items(), gradients, chosen):
        if is_chosen:
            if isinstance(weight, float):  # Only a compiler lifts the floats of an Object.
                _, leaves[name], gradient = arrays(weight=weight, gradient=gradient)
            value, *rest = _operands(xp, new, name, leaves[name], gradient)
            is_alone = not stacks or name in new.missed or math.prod(value.shape) > _SMALL
            place, decays = (
                str(getattr(value, "device", "")),
                name in vars(old).get("undecayed", ()),
            )
            kind = name if is_alone else (tuple(value.shape), value.dtype, place, decays)
            groups[kind][name] = value, *rest
        elif old.state[name] is not None:
            missed = old.missed[name].value if name in old.missed else old.count.value * 0
            new.missed[name] = held(missed + 1, False)
    variables = nest.flatten_with_paths(params, is_leaf=is_variable)
    limits = {format_path(path): getattr(x, "constraint", None) for path, x in variables}
    rule = functools.cache(functools.partial(_rule, xp, new))
    for group in groups.values():
        first, operands = next(iter(group.items()))
        step = rule(operands[0].dtype, first if first in new.missed else None)
        if len(group) == 1:
            results = [step(first, *operands)]
        else:
            results = nest.unstack(step(first, *nest.stack(list(group.values()))))
        for name, (value, state) in zip(group, results):
            new.state[name] = _renewed(new.state[name], state)
            if limit := limits.get(name):  # As a Keras weight has.
                value = cast(xp, limit(value), value.dtype)
            leaves[name] = _stored(xp, new, name, value, leaves[name])
    return nest.pack_sequence_as(params, leaves.values()), new


def _rule(xp: Any, opt: Any, dtype: Any, late: str | None) -> Step:
    """Give the step for one dtype, or for one parameter that has missed some updates."""
    count = opt.count.value if late is None else opt.count.value - opt.missed[late].value
    lr = opt.lr(xp.astype(opt.count.value - 1, dtype)) if callable(opt.lr) else opt.lr
    if not is_array(lr) and not is_variable(lr):
        lr = np.float64(number("lr", lr))
    lr = arrays(lr=lr, count=count)[1]
    if len(lr.shape) or len(count.shape):
        raise pa.NestError(
            f"at lr: expected a scalar, found shape {shown(lr.shape or count.shape)}; "
            "run a population of optimizers under pa.vmap"
        )
    step: Step = opt.rule(xp, cast(xp, lr, dtype), xp.astype(count, dtype))
    return step


def _operands(xp: Any, opt: Any, name: str, weight: Array, gradient: Any) -> tuple[Any, ...]:
    """Give a parameter, its gradient and its state, in one real dtype."""
    shape = shown(weight.shape)
    if not is_array(gradient) or shown(gradient.shape) != shape:
        found = shown(gradient.shape) if is_array(gradient) else type(gradient).__name__
        raise pa.NestError(f"at {name}: expected a gradient of shape {shape}, found {found}")
    if opt.shapes.setdefault(name, shape) != shape:
        raise pa.NestError(
            f"at {name}: the optimizer was made for shape {opt.shapes[name]}, found {shape}; "
            "make a new optimizer, or for a population, one for each member"
        )
    value, master = wide(xp, real(xp, weight)), opt.masters.get(name)
    if master is not None and is_narrow(xp, weight):
        # Rounding the master here would save a copy, but compilers leave such a rounding out.
        is_current = cast(xp, master["rounded"].value, weight.dtype) == weight
        value = xp.where(is_current, cast(xp, master["wide"].value, value.dtype), value)
    if opt.state[name] is None:
        opt.state[name] = kept(opt.start(xp, value))
        opt.missed[name] = held(opt.count.value - 1, False)

    def read(part: pa.Variable) -> Array:
        return cast(xp, part.value, value.dtype) if "float" in part.dtype.name else part.value

    gradient = real(xp, cast(xp, gradient, weight.dtype)) if is_complex(weight) else gradient
    state = nest.map(read, opt.state[name], is_leaf=is_variable)
    return value, cast(xp, wide(xp, gradient), value.dtype), state


def _stored(xp: Any, opt: Any, name: str, value: Array, weight: Array) -> Array:
    """Give a new value in its parameter's dtype, and keep a master copy if that rounds it."""
    rounded, master = cast(xp, value, weight.dtype), opt.masters.pop(name, None)
    if is_narrow(xp, weight):
        both = {"wide": value, "rounded": rounded}
        opt.masters[name] = kept(both) if master is None else _renewed(master, both)
    return xp.add(rounded[..., 0], rounded[..., 1] * 1j) if is_complex(weight) else rounded


def real(xp: Any, x: Array) -> Array:
    return xp.stack([xp.real(x), xp.imag(x)], axis=-1) if is_complex(x) else x


def is_narrow(xp: Any, x: Array) -> bool:
    return not (x.dtype == xp.float32 or x.dtype == xp.float64 or is_complex(x))


def kept(state: Any) -> Any:
    return nest.map(lambda x: held(x, False), state)


def _renewed(variables: Any, values: Any) -> Any:
    """Give new Variables like these, with no copy."""
    return nest.map(lambda _, value: value, variables, values)
