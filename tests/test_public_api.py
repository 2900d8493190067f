"""Holds the public names and signatures to public_api.txt. Run this file to rewrite that."""

import importlib
import inspect
import re
from pathlib import Path

import polyarray as pa

LIST = Path(__file__).with_name("public_api.txt")
CORE = [
    "polyarray",
    *[
        f"polyarray.{name}"
        for name in ("nest", "ops", "random", "spaces", "params", "backend", "testing")
    ],
    *[f"polyarray.{name}" for name in ("nn", "nn.init", "optim", "distributions")],
]
FRAMEWORK_MODULES = {
    "numpy": ["polyarray_numpy"],
    "jax": ["polyarray_jax"],
    "torch": ["polyarray_torch"],
    "tensorflow": ["polyarray_tf", "polyarray_tf.xp"],
}
OPERATORS = ("__init__", "__getitem__", "__iter__")


def is_ours(member):
    return str(getattr(member, "__module__", "")).startswith("polyarray")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text)


def describe(name, member):
    if inspect.isfunction(member) or inspect.ismethod(member):
        yield name + signature(member)
    elif inspect.isclass(member) and is_ours(member):
        bases = [base.__name__ for base in member.__mro__[1:] if is_public(base)]
        yield f"{name}: class({', '.join(bases)})"
        for attribute in own_attributes(member):
            yield from describe(f"{name}.{attribute}", getattr(member, attribute, None))
    else:
        yield f"{name} = {member!r}" if isinstance(member, str) else name


def is_public(cls):
    return cls.__module__ == "builtins" or hasattr(pa, cls.__name__)


def own_attributes(cls):
    """List what a class adds to the public classes that it derives from."""
    inherited = {name for base in cls.__mro__[1:] if is_public(base) for name in dir(base)}
    names = {
        name
        for base in filter(is_ours, cls.__mro__)
        for name in [*vars(base), *inspect.get_annotations(base)]
        if not name.startswith("_") and name not in inherited
    }
    operators = [name for name in OPERATORS if is_ours(vars(cls).get(name))]
    return sorted([*names, *operators])


def lines(module_name):
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__):
        member = getattr(module, name)
        if module is not pa and inspect.isclass(member) and member is getattr(pa, name, None):
            yield f"{module_name} {name}: the same as polyarray's"
        else:
            yield from describe(f"{module_name} {name}", member)


def test_public_names_and_signatures_are_as_listed(backend):
    listed = LIST.read_text().splitlines()
    for module in CORE + FRAMEWORK_MODULES[backend]:
        assert list(lines(module)) == [line for line in listed if line.split()[0] == module]


if __name__ == "__main__":
    modules = CORE + [name for names in FRAMEWORK_MODULES.values() for name in names]
    LIST.write_text("".join(f"{line}\n" for module in modules for line in lines(module)))
