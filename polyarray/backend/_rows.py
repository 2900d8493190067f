"""How rows of an array are read and written."""


class Rows:
    """Optional."""
