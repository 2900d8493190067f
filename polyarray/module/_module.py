"""The base class of anything with parameters."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from polyarray._tree import (
    FILLED,
    Leaf,
    Tie,
    engine,
    for_frameworks,
    part_of,
    places,
    register_family,
)
from polyarray.backend import (
    BackendLike,
    HostArray,
    active_backends,
    share_class,
)
from polyarray.checkpoints import Rename, Skip, load_as, save
from polyarray.module._text import describe
from polyarray.nest import leaves
from polyarray.state import (
    Inventory,
    Variable,
    assign_vector,
    cut_vector,
    deep_copy,
    read_vector,
    relinks,
)


def _flatten(module: Any) -> tuple[Sequence[Any], Any]:
    # A framework's transforms capture the variables of its own models, which so stay whole.
    arrays, node, _, _ = engine().flatten_with_state(module)
    return arrays, for_frameworks(node)


def _unflatten(node: Any, children: Sequence[Any]) -> Any:
    return engine().unflatten(node, children)


def _share(cls: type) -> None:
    """Make the class one node, whose children are its distinct arrays, to each framework."""
    share_class(cls, _flatten, _unflatten)
    active_backends()


class _NoSpecs:
    """An empty list for each reader. Unlike a property, it lets an instance assign its own."""

    def __get__(self, instance: object, owner: type | None = None) -> list[Any]:
        return []


class Module(ABC):  # noqa: B024 (A subclass needs no particular method.)
    """Holds parameters. A subclass needs no decorator and no `super().__init__()`.

    Its leaves are the arrays and Variables in its attributes, at any depth; the rest is static.
    An attribute whose name ends in `_` is transient: it is never mapped, compared, copied or saved.

    >>> class Linear(pa.Module):
    ...     def __init__(self):
    ...         self.w, self.b = pa.variable([[1.0, 2.0]]), pa.variable([0.5])
    >>> Linear().get_param_values()
    array([0.5, 1. , 2. ], dtype=float32)
    """

    vectorized: Any = False
    """Whether it keeps a row of recurrent state for each of several environments."""

    state_info_specs: Any = _NoSpecs()
    """The `(key, shape)` of each piece of state that it needs beside an observation."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        slots = [base.__qualname__ for base in cls.__mro__ if vars(base).get("__slots__")]
        if slots:
            raise TypeError(f"a Module's attributes can't be slots, as those of {slots[0]} are")
        # A checkpoint can make an instance without calling the class.
        share_class(cls, _flatten, _unflatten)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _share(cls)  # A framework may have been imported since the class was defined.
        return object.__new__(cls)

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    @property
    def name(self) -> str:
        """The name that was assigned or given to `Module.__init__`, else the class's name."""
        name = self.__dict__.get("name")
        return type(self).__name__ if name is None else str(name)

    @name.setter
    def name(self, name: str) -> None:
        self.__dict__["name"] = name

    def __str__(self) -> str:
        return self.name

    @reprlib.recursive_repr()  # An attribute may be one of its own methods.
    def __repr__(self) -> str:
        return describe(self, Module.__repr__)

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if not k.endswith("_") or k == FILLED}
        return {**state, "_ties_": ties} if (ties := relinks(self)) else state

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied: Self = deep_copy(self, memo)
        return copied

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that hold leaves."""
        node = engine().flatten(self, None)[1]
        names = [path[0] for path, place in places(node) if isinstance(part_of(place), (Leaf, Tie))]
        return {name: vars(self)[name] for name in names}

    def get_global_vars(self) -> list[Variable]:
        """List every distinct Variable in leaf order, with those of a framework's own models.

        >>> module = pa.Module()
        >>> module.w, module.steps = pa.variable([1.0, 2.0]), pa.variable(0)
        >>> tuple(variable.shape for variable in module.get_global_vars())
        ((), (2,))
        """
        return Inventory(self).variables()

    def get_trainable_vars(self) -> list[Variable]:
        """List the distinct trainable Variables, in leaf order.

        >>> module = pa.Module()
        >>> module.w, module.steps = pa.variable([1.0, 2.0]), pa.variable(0)
        >>> module.get_trainable_vars()
        [Variable(float32[2], backend='numpy')]
        """
        return [variable for variable in Inventory(self).variables() if variable.trainable]

    def get_params(self) -> list[Variable]:
        """List the Variables that make up the flat vector, which by default are the trainable ones.

        >>> module = pa.Module()
        >>> module.encode = module.decode = pa.variable([1.0, 2.0])
        >>> module.get_params()
        [Variable(float32[2], backend='numpy')]
        """
        return self.get_trainable_vars()

    def get_param_shapes(self) -> list[tuple[int, ...]]:
        """List the shapes of the parameters, in the order of the flat vector.

        >>> module = pa.Module()
        >>> module.w, module.b = pa.variable([[1.0, 2.0]]), pa.variable([0.5])
        >>> module.get_param_shapes()
        [(1,), (1, 2)]
        """
        return [variable.shape for variable in self.get_params()]

    def get_param_values(self) -> HostArray:
        """Copy the parameters into one new NumPy vector, laid out alike on every backend.

        >>> module = pa.Module()
        >>> module.w = pa.variable([[1.0], [2.0]], backend="torch")
        >>> module.get_param_values()
        array([1., 2.], dtype=float32)
        """
        return read_vector(self.get_params())

    def set_param_values(self, vector: Any) -> None:
        """Copy a flat vector into the parameters, all or nothing.

        Args:
            vector: A list or any framework's 1-D array, laid out as `get_param_values` gives it.

        >>> module = pa.Module()
        >>> module.w = pa.variable([[0.0, 0.0]])
        >>> module.set_param_values([3, 4])
        >>> module.w.value
        array([[3., 4.]], dtype=float32)
        """
        assign_vector(self.get_params(), vector)

    def flat_to_params(self, vector: Any) -> list[HostArray]:
        """Cut a copy of a flat vector into NumPy arrays with the shapes of the parameters.

        Args:
            vector: As for `set_param_values`. The Module is not changed.

        >>> module = pa.Module()
        >>> module.w, module.b = pa.variable([[0.0, 0.0]]), pa.variable([0.0])
        >>> module.flat_to_params([1, 2, 3])
        [array([1]), array([[2, 3]])]
        """
        return cut_vector(vector, self.get_param_shapes())

    def reset(self, do_resets: Any = None) -> None:
        """Reset recurrent state. By default, pass the call to each sub-module.

        Args:
            do_resets: A bool for each environment, true where its episode has ended.

        >>> class Memory(pa.Module):
        ...     def reset(self, do_resets=None):
        ...         print("reset", do_resets)
        >>> agent = pa.Module()
        >>> agent.memory = Memory()
        >>> agent.reset([True, False])
        reset [True, False]
        """
        for module in self._submodules():
            module.reset(do_resets)

    def terminate(self) -> None:
        """Release what the Module has opened. By default, pass the call to each sub-module.

        >>> class Logger(pa.Module):
        ...     def terminate(self):
        ...         print("closed")
        >>> agent = pa.Module()
        >>> agent.logger = Logger()
        >>> agent.terminate()
        closed
        """
        for module in self._submodules():
            module.terminate()

    def _submodules(self) -> list["Module"]:
        engine().flatten(self, None)  # Refuses a cycle, which would pass the call round for ever.
        found: dict[int, Module] = {}

        def is_submodule(part: Any) -> bool:
            return part is not self and isinstance(part, Module)

        for leaf in leaves(self, is_leaf=is_submodule):
            if isinstance(leaf, Module):
                found[id(leaf)] = leaf
        return list(found.values())

    @property
    def state_info_keys(self) -> list[str]:
        """The keys of `state_info_specs`."""
        return [key for key, _ in self.state_info_specs]

    def save(
        self, path: Any, *, skip: Skip = None, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Write a checkpoint, as `pa.save` does.

        Args:
            path: The file. Its folders are made if need be.
            skip: A path to leave out, or several.
            metadata: Strings to add to the file's header.

        >>> pa.Module("actor").save("actor.safetensors", metadata={"run": "7"})
        """
        save(path, self, skip=skip, metadata=metadata)

    @classmethod
    def load(
        cls,
        path: Any,
        *,
        like: Any = None,
        rename: Rename = None,
        partial: bool = False,
        backend: BackendLike = None,
        device: Any = None,
        dtype: Any = None,
    ) -> Self:
        """Read a checkpoint of this class or a subclass, as `pa.load` does.

        Args:
            path: A file, or a Hugging Face index or folder.
            like: An instance that supplies classes, code and placement.
            rename: Maps a dotted name in the file to that in `like`, or to `None` to skip it.
            partial: Whether `like` may keep what the file lacks.
            backend: Where the arrays go.
            device: Their device.
            dtype: The dtype to which floating tensors are cast.

        >>> pa.Module("actor").save("actor.safetensors")
        >>> pa.Module.load("actor.safetensors").name
        'actor'
        """
        loaded: Self = load_as(cls, path, like, rename, partial, backend, device, dtype)
        return loaded

    def throw(self, error_type: type[BaseException], message: str) -> NoReturn:
        """Raise an error with this module's name in front of the message.

        Args:
            error_type: The class of the error.
            message: What went wrong.

        >>> pa.Module("critic").throw(ValueError, "no observation")
        Traceback (most recent call last):
        ValueError: critic: no observation
        """
        raise error_type(f"{self.name}: {message}")


register_family(Module, "module")


class StochasticModule(Module):
    """A Module whose outputs are drawn from a distribution.

    >>> class Coin(pa.StochasticModule):
    ...     distribution = "bernoulli"
    >>> Coin().distribution
    'bernoulli'
    """

    @property
    @abstractmethod
    def distribution(self) -> Any:
        """The distribution, in whatever form the algorithm expects."""
