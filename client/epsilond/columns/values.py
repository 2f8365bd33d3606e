"""Reads a column of numbers to aggregate."""

import numbers
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from epsilond.columns import libraries
from epsilond.columns.libraries import Column, Mask
from epsilond.errors import InvalidArgument
from epsilond.values import cells
from epsilond.values.arrays import FloatArray, Vector

NOT_FINITE = "must all be finite; mark a missing one with None, a null or a mask, not with NaN"


@dataclass(frozen=True, repr=False, eq=False)
class ValueColumn:
    """A row that is not `present` has any value. One that is may still be NaN or infinite."""

    values: FloatArray
    present: Mask
    names: tuple[str, ...] = ()


def read_values(field: str, column: Column) -> ValueColumn:
    if isinstance(column, ValueColumn):
        return column
    found = libraries.unpack(field, column)
    array, is_there = found.array, np.ones(len(found.array), bool)
    if array.dtype == object and not _are_numbers(array):
        is_there = np.array([not cells.is_null(cell) for cell in array], bool)
        array = np.where(is_there, array, 0)
        if not _are_numbers(array):
            raise InvalidArgument("must all be numbers", field=field)
    try:
        values = array.astype(float, copy=False)
    except (OverflowError, ValueError):
        raise InvalidArgument(NOT_FINITE, field=field) from None
    if (rows := found.positions) is not None:
        values, is_there = values.take(rows), is_there.take(rows)
    return ValueColumn(values, found.present & is_there, libraries.names_of(column))


def _are_numbers(objects: Vector) -> bool:
    kinds = set(map(type, objects))
    # NumPy counts a duration among the integers.
    return np.timedelta64 not in kinds and all(
        issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds
    )
