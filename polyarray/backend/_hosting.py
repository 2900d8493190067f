"""How a Module or a traced function lives among the framework's own tools."""


class Hosting:
    """How a Module or a traced function lives among the framework's own tools."""
