"""Reads the columns of lists, NumPy, pandas, Polars and Arrow, and imports none of the last three.

What becomes of a cell depends on that cell alone. So a column of integers that pandas has turned
into floats, because one cell is empty, gives the same labels as it would without that cell.
"""

import itertools
import numbers
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from epsilond.errors import InvalidArgument
from epsilond.values import arrays
from epsilond.values.aggregation import Rows
from epsilond.values.arrays import FloatArray, IntArray, Vector
from epsilond.values.labels import Labels

Column: TypeAlias = Any
"""A list or other iterable, a NumPy array, a pandas or Polars series, or an Arrow array."""
Mask: TypeAlias = NDArray[np.bool_]

ONLY_KEY = "all"
_LABEL_RULE = "must all be text, or all be whole numbers; turn anything else into text"


def read_rows(privacy_ids: Column, keys: Column | None, values: Column | None) -> Rows:
    """The rows that lack no cell. Without `keys`, all are in the group `ONLY_KEY`."""
    ids, present = _read_labels("privacy_ids", privacy_ids, are_ids=True)
    if keys is None:
        groups = Labels(texts=[ONLY_KEY], positions=np.zeros(len(present), np.int32))
    else:
        groups, has_key = _read_labels("keys", keys)
        present = _both(present, has_key, "keys")
    amounts = np.empty(0)
    if values is not None:
        amounts, has_value = _read_values(values)
        present = _both(present, has_value, "values")
    if not present.any():
        return Rows(privacy_ids=Labels(), keys=Labels())
    if present.all():
        return Rows(privacy_ids=ids, keys=groups, values=amounts)
    return Rows(
        privacy_ids=ids.take(present),
        keys=groups.take(present),
        values=amounts if values is None else amounts[present],
    )


def read_public_keys(column: Column) -> Labels:
    keys, present = _read_labels("public_keys", column)
    if not present.all():
        raise InvalidArgument("must have no missing key", field="public_keys")
    return keys


def _both(present: Mask, also: Mask, field: str) -> Mask:
    if len(also) != len(present):
        raise InvalidArgument("must be as many as the privacy ids", field=field)
    return present & also


def _read_labels(field: str, column: Column, *, are_ids: bool = False) -> tuple[Labels, Mask]:
    """A label for each row, which is arbitrary where the mask says that there is none."""
    cells, present, choices = _unpack(field, column)
    if choices is None:
        if cells.dtype.kind == "f":
            present = present & ~np.isnan(cells)
        if are_ids and cells.dtype == np.uint64:
            cells = cells.view(np.int64)
        cells = cells if present.all() else np.where(present, cells, False)
        return Labels(integers=_whole(field, cells)), present
    is_there = [not _is_missing(label) and not (are_ids and label == "") for label in choices]
    present = present & np.array([*is_there, False]).take(cells)
    labels = list(itertools.compress(choices, is_there))
    if not labels:
        return Labels(), present
    positions = np.maximum(np.cumsum([*is_there, 0], dtype=np.int32) - 1, 0).take(cells)
    kinds = set(map(type, labels))
    is_text = all(issubclass(kind, str) for kind in kinds)
    if are_ids and (is_text or kinds in ({bytes}, {uuid.UUID}, {int})):
        # The server needs to know only which rows share an id, so the ids stay here.
        return Labels(integers=positions.astype(np.int64)), present
    if is_text:
        return Labels(texts=arrays.distinct_texts(field, labels), positions=positions), present
    return Labels(integers=_whole_objects(field, labels)[positions]), present


def _read_values(column: Column) -> tuple[FloatArray, Mask]:
    cells, present, _ = _unpack("values", column, as_choices=False)
    if cells.dtype == object:
        kinds = set(map(type, cells))
        if not all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds):
            present = present & np.array([not _is_null(cell) for cell in cells], bool)
            kinds = set(map(type, cells[present]))
        if not all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds):
            raise InvalidArgument("must all be numbers", field="values")
    elif cells.dtype.kind not in "biuf":
        raise InvalidArgument("must all be numbers", field="values")
    try:
        values = (cells if present.all() else np.where(present, cells, 0)).astype(float, copy=False)
        if np.isfinite(values).all():
            return values, present
    except (OverflowError, ValueError):
        pass
    message = "must all be finite; mark a missing one with None, a null or a mask, not with NaN"
    raise InvalidArgument(message, field="values")


def _unpack(
    field: str, column: Column, *, as_choices: bool = True
) -> tuple[Vector, Mask, list[Any] | None]:
    """The cells, which of them the library holds as present, and the choices that they index.

    There are no choices if the cells are numbers, or if `as_choices` is false.
    """
    if isinstance(column, Labels):
        # A text that is listed twice would make two people of one.
        if len(column.positions) and len(set(column.texts)) == len(column.texts):
            return column.positions, np.ones(len(column), bool), list(column.texts)
        column = column.tolist()
    _check_is_column(field, column)
    present = None
    if _is_a(column, "pandas", "Series", "Index"):
        if not isinstance(column.dtype, np.dtype) and as_choices and _factorizes_exactly(column):
            positions, choices = column.factorize()
            return positions, positions >= 0, choices.tolist()
        present = ~np.asarray(column.isna())
        column = column.to_numpy()
    elif _is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return _unpack_arrow(field, column, as_choices)
    elif _is_a(column, "polars", "Series"):
        present = column.is_not_null().to_numpy()
        if column.dtype.is_integer() or column.dtype.is_float():
            column = column.fill_null(0).to_numpy()
        elif as_choices and column.dtype.to_python() is str:
            choices = column.drop_nulls().unique()
            positions = column.replace_strict(choices, np.arange(len(choices)), default=-1)
            return positions.to_numpy().astype(np.int64), present, choices.to_list()
        else:
            column = column.to_list()
    elif isinstance(column, np.ma.MaskedArray):
        present, column = ~np.ma.getmaskarray(column), column.data
    choices = None
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        # As objects, some of these would pass for integers.
        raise InvalidArgument("must not be dates or times; turn them into text", field=field)
    if not (isinstance(column, np.ndarray) and column.dtype.kind in "biuf"):
        items = column.tolist() if isinstance(column, np.ndarray) else column
        column, choices = (
            _encode(field, items) if as_choices else (np.fromiter(items, object), None)
        )
    return column, np.ones(len(column), bool) if present is None else present, choices


def _unpack_arrow(
    field: str, column: Any, as_choices: bool
) -> tuple[Vector, Mask, list[Any] | None]:
    types = sys.modules["pyarrow"].types
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    present = np.asarray(column.is_valid(), bool)
    if types.is_integer(column.type) or types.is_floating(column.type):
        return np.asarray(column.fill_null(0)), present, None
    if as_choices and (types.is_string(column.type) or types.is_large_string(column.type)):
        encoded = column.dictionary_encode()
        encoded = encoded.combine_chunks() if hasattr(encoded, "chunks") else encoded
        return np.asarray(encoded.indices.fill_null(-1)), present, encoded.dictionary.to_pylist()
    return _unpack(field, column.to_pylist(), as_choices=as_choices)


def _check_is_column(field: str, column: object) -> None:
    if isinstance(column, str | bytes | Mapping) or not isinstance(column, Iterable):
        raise InvalidArgument(f"must be a column, got a {type(column).__name__}", field=field)
    if len(getattr(column, "shape", [0])) != 1:
        raise InvalidArgument("must be one column, with one dimension", field=field)


def _is_a(column: Column, library: str, *kinds: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(column, tuple(getattr(module, k) for k in kinds))


def _factorizes_exactly(column: Any) -> bool:
    # pandas compares the Python strings that it factorizes only as far as their first NUL.
    return getattr(column.dtype, "storage", None) != "python"


def _encode(field: str, items: Iterable[Any]) -> tuple[IntArray, list[Any]]:
    seen: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        return np.fromiter(map(seen.__getitem__, items), np.int64), list(seen)
    except TypeError:
        raise InvalidArgument(_LABEL_RULE, field=field) from None


def _is_null(cell: object) -> bool:
    return cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None)


def _is_missing(label: object) -> bool:
    if isinstance(label, str):
        return False
    return _is_null(label) or (isinstance(label, float | np.floating) and label != label)


def _whole(field: str, cells: Vector) -> IntArray:
    if cells.dtype.kind != "f":
        return arrays.ints(field, cells)
    if (cells != np.floor(cells)).any():
        raise InvalidArgument(_LABEL_RULE, field=field)
    if (np.abs(cells) >= 2.0 ** (np.finfo(cells.dtype).nmant + 1)).any():
        message = "holds floats so large that they have lost digits; use integers or text"
        raise InvalidArgument(message, field=field)
    return cells.astype(np.int64)


def _whole_objects(field: str, labels: list[Any]) -> IntArray:
    floats = [label for label in labels if not isinstance(label, numbers.Integral | np.bool_)]
    if not all(isinstance(label, float | np.floating) for label in floats):
        raise InvalidArgument(_LABEL_RULE, field=field)
    _whole(field, np.array(floats, float))
    return arrays.ints(field, np.array([int(label) for label in labels], object))
