"""Rules for private vectors. Messages name the rule, and never a value or a position."""

import numbers
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from epsilond.errors import InvalidArgument
from epsilond.values.checks import INT64_MAX, INT64_MIN

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
# Holds float64 or int64, whichever the caller chose.
Vector: TypeAlias = NDArray[Any]

_LARGEST_EXACT_INTEGER = 2**53


def floats(field: str, values: Any) -> FloatArray:
    """Finite doubles, in the input's shape."""
    array = _array(field, values)
    if _holds(array, "biu", numbers.Integral):
        # Rounding would move neighbouring inputs further apart than their sensitivity.
        if not _within(array, -_LARGEST_EXACT_INTEGER, _LARGEST_EXACT_INTEGER):
            message = "integers past 2^53 do not fit in a double; ask for integer noise"
            raise InvalidArgument(message, field=field)
    elif not _holds(array, "f", numbers.Real, Decimal):
        raise InvalidArgument("must all be numbers", field=field)
    try:
        array = array.astype(np.float64, copy=False)
        if np.isfinite(array).all():
            return array
    except (OverflowError, ValueError):
        pass
    raise InvalidArgument("must all be finite", field=field)


def ints(field: str, values: Any) -> IntArray:
    """Integers of 64 bits, in the input's shape."""
    array = _array(field, values)
    if array.dtype != np.int64 and not (
        _holds(array, "biu", numbers.Integral) and _within(array, INT64_MIN, INT64_MAX)
    ):
        raise InvalidArgument("must all be integers, by type, that fit in 64 bits", field=field)
    return array.astype(np.int64, copy=False)


def of_kind(field: str, values: Any, *, integer: bool) -> Vector:
    return ints(field, values) if integer else floats(field, values)


def vector(field: str, values: Any) -> Vector:
    """A one-dimensional array whose dtype already says which kind the caller chose."""
    if not isinstance(values, np.ndarray) or values.ndim != 1:
        raise InvalidArgument("must be one-dimensional", field=field)
    return of_kind(field, values, integer=is_integer(values))


def is_integer(values: Vector) -> bool:
    return values.dtype.kind == "i"


def distinct_texts(field: str, values: Any) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InvalidArgument("must be a list of strings", field=field)
    texts = tuple(values)
    try:
        "".join(texts).encode()
    except (TypeError, UnicodeError):
        raise InvalidArgument("must all be strings of valid Unicode", field=field) from None
    if len(set(texts)) < len(texts):
        raise InvalidArgument("must all be different; add up each key first", field=field)
    return texts


def _array(field: str, values: Any) -> Vector:
    try:
        return np.asarray(values)
    except (TypeError, ValueError):
        raise InvalidArgument("must be an array of numbers", field=field) from None


def _holds(array: Vector, dtype_kinds: str, *types: type) -> bool:
    if array.dtype == object:
        return all(isinstance(item, types) for item in array.flat)
    return array.size == 0 or array.dtype.kind in dtype_kinds


def _within(array: Vector, least: int, most: int) -> bool:
    return array.size == 0 or (least <= int(array.min()) and int(array.max()) <= most)
