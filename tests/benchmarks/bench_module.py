"""Flat vectors and jitted calls, with a Module of 300 Variables."""

import equinox
import jax
import torch
import workloads
from jax.flatten_util import ravel_pytree
from measuring import Case
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import polyarray as pa


class EquinoxLayer(equinox.Module):
    w: jax.Array
    b: jax.Array


class EquinoxModel(equinox.Module):
    layers: list


def cases():
    model = workloads.Model("torch")
    parameters, vector = pa.partition(workloads.Model("torch"))[0], model.get_param_values()
    tensor = torch.from_numpy(vector.copy())
    yield Case(
        "get_param_values, torch",
        "parameters_to_vector",
        model.get_param_values,
        lambda: parameters_to_vector(parameters),
        1,
    )
    yield Case(
        "set_param_values, torch",
        "vector_to_parameters",
        lambda: model.set_param_values(vector),
        lambda: vector_to_parameters(tensor, parameters),
        1,
    )
    yield from on_jax(workloads.Model("jax"))


def on_jax(model):
    plain = [{"w": layer.w.value, "b": layer.b.value} for layer in model.layers]
    vector, (flat, unravel) = model.get_param_values(), ravel_pytree(plain)

    def set_and_wait():
        model.set_param_values(vector)
        model.layers[-1].w.value.block_until_ready()

    yield Case(
        "get_param_values, JAX",
        "ravel_pytree",
        model.get_param_values,
        lambda: ravel_pytree(plain)[0].block_until_ready(),
        5,
    )
    yield Case(
        "set_param_values, JAX",
        "ravel_pytree's inverse",
        set_and_wait,
        lambda: unravel(flat)[-1]["w"].block_until_ready(),
        5,
    )
    rival = EquinoxModel([EquinoxLayer(**layer) for layer in plain])
    ours = jax.jit(lambda model: model.layers[0].b.value)
    theirs = jax.jit(lambda model: model.layers[0].b)
    yield Case(
        "call a jax.jit function", "Equinox", lambda: ours(model), lambda: theirs(rival), 1.5
    )
