"""How a Module or a traced function lives among the framework's own tools."""

from polyarray.backend import Hosting


class TensorFlowHosting(Hosting):
    pass
