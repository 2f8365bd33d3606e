"""What one cell of ids or keys means. No message shows a cell.

Each label has one canonical form, which depends on that label alone. Otherwise a table would show
a group as whoever came first wrote it: 7.0 or 7, 1.50 or 1.5, an instant in their own time zone.
"""

import math
import numbers
import sys
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from epsilond.errors import InvalidArgument

TEXT = "text"
BOOLEANS = "booleans"
INTEGERS = "integers"
NUMBERS = "numbers"
DECIMALS = "decimals"
DATES = "dates"
TIMESTAMPS = "timestamps without a time zone"
INSTANTS = "timestamps with a time zone"
TIMES = "times of day"
DURATIONS = "durations"
BYTES = "bytes"
UUIDS = "UUIDs"

Kind: TypeAlias = "str | tuple[Kind, ...] | None"
"""What a column holds, in the words of a message. None if it has no cell to tell by."""

_KINDS: dict[type, str] = {
    str: TEXT,
    int: NUMBERS,
    float: NUMBERS,
    Decimal: DECIMALS,
    date: DATES,
    time: TIMES,
    timedelta: DURATIONS,
    bytes: BYTES,
    UUID: UUIDS,
}
_MOST_DIGITS = 400
_YEARS = "must have dates in the years 1 to 9999"
_RULE = (
    "must hold text, numbers, dates, times, bytes, UUIDs, or pandas bins or periods; for a key "
    "of several columns give a data frame or tuples, and turn anything else into text"
)


def is_null(cell: object) -> bool:
    """Whether the cell is one of the libraries' marks for a missing one. NaN is not."""
    if cell is None or cell is np.ma.masked:
        return True
    pandas = sys.modules.get("pandas")
    return pandas is not None and (cell is pandas.NA or cell is pandas.NaT)


def is_a(value: object, library: str, *names: str) -> bool:
    """An isinstance that imports nothing: a library that is not loaded has no instances."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, n) for n in names))


def whole_decimal(number: object) -> int | None:
    """The integer that a Decimal equals, if it equals one of any reasonable size."""
    if isinstance(number, Decimal) and number.is_finite() and number.adjusted() < _MOST_DIGITS:
        return int(number) if number == number.to_integral_value() else None
    return None


def canonical(field: str, cell: Any) -> Any:
    """The label of a cell, as a value of a plain type, or None if the cell is missing."""
    if isinstance(cell, str):
        return str.__str__(cell)
    if is_null(cell):
        return None
    # NumPy counts a duration among the integers.
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return moments(field, np.array([cell]))[0]
    if isinstance(cell, numbers.Integral | np.bool_):
        return int(cell)
    if isinstance(cell, float | np.floating):
        return _of_float(field, cell)
    if isinstance(cell, Decimal):
        return _of_decimal(field, cell)
    if isinstance(cell, date | time | timedelta):
        return _of_time(field, cell)
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if isinstance(cell, UUID):
        return UUID(int=cell.int)
    if isinstance(cell, Enum):
        return canonical(field, cell.value)
    if is_a(cell, "pandas", "Interval"):
        ends = (_end_of_bin(field, end) for end in (cell.left, cell.right))
        return type(cell)(*ends, closed=cell.closed)
    if is_a(cell, "pandas", "Period"):
        return cell
    raise InvalidArgument(_RULE, field=field)


def moments(field: str, cells: Any) -> list[Any]:
    """NumPy's dates, timestamps or durations as Python's, to the microsecond. NaT is None."""
    is_date = cells.dtype.kind == "M" and np.datetime_data(cells.dtype)[0] in ("Y", "M", "W", "D")
    labels: list[Any] = cells.astype(f"{cells.dtype.kind}8[{'D' if is_date else 'us'}]").tolist()
    if int in map(type, labels):
        raise InvalidArgument(_YEARS, field=field)
    return labels


def check_digits_are_kept(field: str, floats: Any) -> None:
    if (np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)).any():
        message = "holds floats that are infinite, or so large that they have lost digits; "
        raise InvalidArgument(f"{message}use integers or text", field=field)


def kind_of(field: str, labels: Collection[Any]) -> Kind:
    """The one kind of some canonical labels."""
    types = set(map(type, labels)) - {type(None)}
    if Decimal in types:
        types.discard(int)
    if types <= _KINDS.keys():
        kinds = {_KINDS[kind] for kind in types}
    else:
        kinds = {_kind_of_one(label) for label in labels if label is not None}
    if len(kinds) > 1:
        message = f"must all be of one kind, and hold {' and '.join(sorted(kinds)[:2])}"
        raise InvalidArgument(message, field=field)
    return kinds.pop() if kinds else None


def as_kind(label: Any, kind: Kind) -> Any:
    """The label as a column of this kind would hold it, or None if no such column can."""
    if kind is None or label is None:
        return label
    if isinstance(kind, tuple):
        if not isinstance(label, tuple) or len(label) != len(kind):
            return None
        parts = tuple(map(as_kind, label, kind))
        return None if None in parts else parts
    if isinstance(label, int):
        fits = kind in (INTEGERS, NUMBERS, DECIMALS) or (kind == BOOLEANS and label in (0, 1))
        return label if fits else None
    if isinstance(label, float | Decimal) and kind in (NUMBERS, DECIMALS):
        return float(label) if kind == NUMBERS else Decimal(str(label))
    own = None if isinstance(label, tuple) else _kind_of_one(label)
    if (own, kind) == (DATES, TIMESTAMPS):
        return datetime.combine(label, time())
    if (own, kind) == (TIMESTAMPS, DATES) and label.time() == time():
        return label.date()
    return label if own == kind else None


def _kind_of_one(label: Any) -> str:
    if isinstance(label, datetime):
        return TIMESTAMPS if label.tzinfo is None else INSTANTS
    if is_a(label, "pandas", "Period"):
        return f"periods of frequency {label.freqstr}"
    if is_a(label, "pandas", "Interval"):
        return f"bins of {_kind_of_one(label.left)}"
    return next(name for kind, name in _KINDS.items() if isinstance(label, kind))


def _of_float(field: str, cell: Any) -> int | float | None:
    if math.isnan(cell):
        return None
    if math.isinf(cell) or float(cell).is_integer():
        check_digits_are_kept(field, np.asarray(cell))
        return int(cell)
    # The shortest decimal, so that 0.1 is one label in floats of any width.
    return float(np.format_float_scientific(cell))


def _of_decimal(field: str, cell: Decimal) -> int | Decimal | None:
    if cell.is_nan():
        return None
    if (whole := whole_decimal(cell)) is not None:
        return whole
    if cell.is_infinite() or abs(cell.adjusted()) >= _MOST_DIGITS:
        raise InvalidArgument(f"must have numbers of under {_MOST_DIGITS} digits", field=field)
    return Decimal(f"{cell:f}".rstrip("0"))


def _of_time(field: str, cell: date | time | timedelta) -> Any:
    if isinstance(cell, datetime):
        plain = datetime(*cell.timetuple()[:6], cell.microsecond)
        offset = cell.utcoffset()
        try:
            return plain if offset is None else (plain - offset).replace(tzinfo=UTC)
        except OverflowError:
            raise InvalidArgument(_YEARS, field=field) from None
    if isinstance(cell, date):
        return date(cell.year, cell.month, cell.day)
    if isinstance(cell, timedelta):
        return timedelta(cell.days, cell.seconds, cell.microseconds)
    if cell.tzinfo is not None:
        raise InvalidArgument("must not have a time zone on a time of day", field=field)
    return time(cell.hour, cell.minute, cell.second, cell.microsecond)


def _end_of_bin(field: str, end: Any) -> Any:
    if isinstance(end, float | np.floating):
        return int(end) if float(end).is_integer() else float(end)
    return end_of_bin(canonical(field, end))


def end_of_bin(label: Any) -> Any:
    """pandas bins times only in its own types."""
    pandas = sys.modules["pandas"]
    if isinstance(label, datetime):
        return pandas.Timestamp(label)
    return pandas.Timedelta(label) if isinstance(label, timedelta) else label
