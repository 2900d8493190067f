"""Makes one framework's containers known to another."""

from collections.abc import Sequence
from typing import Any

from polyarray._tree._kinds import FOREIGN, homes, nest_of
from polyarray._tree._nodes import Raw
from polyarray._tree._static import Static
from polyarray.backend import Backend, remember


def introduce(node: Raw, backend: Backend) -> None:
    """Register with a framework each container in a structure that only another one knows."""
    if node is None or backend.nest is None:
        return
    if node[0] == FOREIGN and not backend.nest.is_node_type(cls := node[1]):
        home = nest_of(remember(homes, cls, node[3][2]))

        def flatten(container: Any) -> tuple[Sequence[Any], Static]:
            _, children, aux = home.flatten(container)
            return children, Static(aux)

        backend.nest.register(
            cls, flatten, lambda aux, parts: home.unflatten(cls, aux.value, parts)
        )
    for child in node[4]:
        introduce(child, backend)
