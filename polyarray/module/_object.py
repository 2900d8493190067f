"""A Module that keeps its constructor's arguments as attributes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from polyarray._tree import register_family
from polyarray.module._module import Module


class Object(Module):
    """A Module for simulators and controllers, whose Python floats are leaves.

    The constructor's arguments, defaults included, become attributes before `__init__` runs.

    >>> class Pendulum(pa.Object):
    ...     def __init__(self, mass=1.0, substeps=4):
    ...         pass
    >>> Pendulum(mass=2.0).arguments_, nest.leaves(Pendulum())
    ({'mass': 2.0, 'substeps': 4}, [1.0])
    """

    _keywords: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _recording(vars(cls)["__init__"])  # type: ignore[method-assign]

    @property
    def arguments_(self) -> dict[str, Any]:
        """The current values of the constructor's arguments."""
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        names = [p.name for p in parameters if p.kind != p.VAR_KEYWORD]
        if len(names) < len(parameters):
            names += self._keywords
        return {name: vars(self)[name] for name in names if name in vars(self)}


register_family(Object, "object")


def _refuse_transient(names: Any, init: Callable[..., None]) -> None:
    for name in names:
        if name.endswith("_"):
            raise TypeError(
                f"{init.__qualname__} takes {name!r}, but an attribute whose name ends in '_' is "
                "transient and would be lost; rename the argument"
            )


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)
    parameters = list(signature.parameters.values())[1:]
    _refuse_transient([p.name for p in parameters if p.kind != p.VAR_KEYWORD], init)

    @functools.wraps(init)
    def __init__(self: Object, /, *args: Any, **kwargs: Any) -> None:
        try:
            given = signature.bind(self, *args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{init.__qualname__}(): {error}") from None
        attributes = vars(self)
        for parameter in parameters:
            name = parameter.name
            if parameter.kind == parameter.VAR_KEYWORD:
                if keywords := given.get(name):
                    _refuse_transient(keywords, init)
                    attributes.update(keywords)
                    attributes.setdefault("_keywords", tuple(sorted(keywords)))
            elif name in given:
                attributes[name] = given[name]
            elif parameter.kind != parameter.VAR_POSITIONAL:
                # A base class's default doesn't undo what a subclass was given.
                attributes.setdefault(name, parameter.default)
        init(self, *args, **kwargs)

    return __init__
