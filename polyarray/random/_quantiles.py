"""Turns uniform floats into normal ones, by the inverse of the distribution function."""

import math
from typing import Any

from polyarray.backend import Array

# Coefficients come highest power first. These are from Giles, "Approximating the erfinv function".
_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)

# Numerators and denominators from Wichura's algorithm AS 241.
_WIDE_CENTRE = (
    (
        *(2509.0809287301226727, 33430.575583588128105, 67265.770927008700853),
        *(45921.953931549871457, 13731.693765509461125, 1971.5909503065514427),
        *(133.14166789178437745, 3.3871328727963666080),
    ),
    (
        *(5226.4952788528545610, 28729.085735721942674, 39307.895800092710610),
        *(21213.794301586595867, 5394.1960214247511077, 687.18700749205790830),
        *(42.313330701600911252, 1.0),
    ),
)
_WIDE_TAILS = (
    (
        *(7.74545014278341407640e-4, 2.27238449892691845833e-2, 0.241780725177450611770),
        *(1.27045825245236838258, 3.64784832476320460504, 5.76949722146069140550),
        *(4.63033784615654529590, 1.42343711074968357734),
    ),
    (
        *(1.05075007164441684324e-9, 5.47593808499534494600e-4, 1.51986665636164571966e-2),
        *(0.148103976427480074590, 0.689767334985100004550, 1.67638483018380384940),
        *(2.05319162663775882187, 1.0),
    ),
)


def normal32(xp: Any, unit: Array) -> Array:
    """Map float32 multiples of 2**-23 in [0, 1). The offset keeps the result finite."""
    x = unit * 2.0 + (2.0**-24 - 1)
    w = -xp.log1p(x * -x)
    centre, tails = _polynomial(_CENTRE, w - 2.5), _polynomial(_TAILS, xp.sqrt(w) - 3.0)
    return xp.where(w < 5.0, centre, tails) * x * math.sqrt(2)


def normal64(xp: Any, unit: Array) -> Array:
    """Map float64 multiples of 2**-52 in [0, 1).

    The algorithm has a third piece, for 3 draws in 10**11. The second is good to 10 digits there.
    """
    q = unit + (2.0**-54 - 0.5)
    centre = q * _ratio(_WIDE_CENTRE, 0.180625 - q * q)
    tails = _ratio(_WIDE_TAILS, xp.sqrt(-xp.log(0.5 - xp.abs(q))) - 1.6)
    return xp.where(xp.abs(q) <= 0.425, centre, xp.where(q < 0, -tails, tails))


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _ratio(polynomials: tuple[tuple[float, ...], tuple[float, ...]], x: Array) -> Array:
    return _polynomial(polynomials[0], x) / _polynomial(polynomials[1], x)
