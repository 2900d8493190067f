"""The standard's `linalg` extension.

>>> from polyarray_tf import xp
>>> xp.linalg.solve(xp.asarray([[2.0, 0.0], [0.0, 4.0]]), xp.ones(2)).numpy().tolist()
[0.5, 0.25]
"""

from ._decompositions import cholesky, det, eigh, eigvalsh, inv, qr, slogdet, solve, svd, svdvals
from ._linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from ._matrices import cross, diagonal, matrix_power, outer, trace
from ._norms import matrix_norm, matrix_rank, pinv, vector_norm

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
