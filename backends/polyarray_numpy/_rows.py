"""How rows of an array are read and written."""

from polyarray.backend import Rows


class NumpyRows(Rows):
    pass
