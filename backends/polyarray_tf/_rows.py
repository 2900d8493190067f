"""How rows of an array are read and written."""

from polyarray.backend import Array, Rows


class TensorFlowRows(Rows):
    pass


def assign(variables: list[Array], values: list[Array]) -> None:
    for variable, value in zip(variables, values):
        variable.assign(value, read_value=False)
