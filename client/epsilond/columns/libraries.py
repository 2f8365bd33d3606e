"""Takes the cells out of lists, NumPy, pandas, Polars and Arrow. It imports only NumPy."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from epsilond.errors import EpsilondError, InvalidArgument
from epsilond.values import arrays, cells
from epsilond.values.arrays import Vector
from epsilond.values.cells import is_a
from epsilond.values.labels import Labels

Column: TypeAlias = Any
"""A list or other iterable, a NumPy array, a pandas or Polars series, or an Arrow array."""
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, repr=False, eq=False)
class Cells:
    """Row i holds `array[i]` or, with `positions`, `array[positions[i]]`, if it is `present`."""

    array: Vector
    """Of numbers or of objects. What lay under a null has been replaced by 0 or None."""
    present: Mask
    positions: Vector | None = None

    def take(self, rows: Vector, present: Mask) -> "Cells":
        """A column whose row i is row `rows[i]` of this one."""
        if not present.any():
            return _masked(np.empty(len(present), object), present)
        rows = rows if present.all() else np.where(present, rows, 0)
        positions = rows if self.positions is None else self.positions.take(rows)
        present = present if self.present.all() else present & self.present.take(rows)
        return Cells(self.array, present, positions)


def parts_of(column: Column) -> list[Column] | None:
    """The columns of a frame, or None for anything else."""
    if is_a(column, "pandas", "DataFrame"):
        return [part for _, part in column.items()]
    if is_a(column, "pandas", "MultiIndex"):
        return [column.get_level_values(level) for level in range(column.nlevels)]
    if is_a(column, "polars", "DataFrame"):
        return list(column.get_columns())
    if is_a(column, "polars", "Series") and is_a(column.dtype, "polars", "Struct"):
        return list(column.struct.unnest().get_columns())
    if is_a(column, "pyarrow", "Table", "RecordBatch"):
        return list(column.columns)
    if is_a(column, "pyarrow", "Array", "ChunkedArray") and is_a(
        column.type, "pyarrow", "StructType"
    ):
        return list(column.flatten())
    return None


def names_of(column: Column) -> tuple[str, ...]:
    """The heading of a series, or the headings of a frame. There are none unless all are text."""
    names: Iterable[object] = ()
    if is_a(column, "pyarrow", "Table", "RecordBatch"):
        names = column.schema.names
    elif (parts := parts_of(column)) is not None:
        names = [getattr(part, "name", None) for part in parts]
    elif is_a(column, "pandas", "Series", "Index") or is_a(column, "polars", "Series"):
        names = [column.name]
    return tuple(map(str, names)) if all(name and isinstance(name, str) for name in names) else ()


def unpack(field: str, column: Column) -> Cells:
    if isinstance(column, Labels):
        return _of_labels(column)
    if isinstance(column, str | bytes | Mapping) or not isinstance(column, Iterable):
        raise InvalidArgument(f"must be a column, got a {type(column).__name__}", field=field)
    if len(getattr(column, "shape", [0])) != 1:
        raise InvalidArgument("must be one column, with one dimension", field=field)
    try:
        if is_a(column, "pandas", "Series", "Index"):
            return _of_pandas(field, column)
        if is_a(column, "pandas.api.extensions", "ExtensionArray"):
            return _of_pandas(field, sys.modules["pandas"].Series(column))
        if is_a(column, "polars", "Series"):
            return _of_polars(field, column)
        if is_a(column, "pyarrow", "Array", "ChunkedArray"):
            return _of_arrow(field, column)
        if isinstance(column, np.ndarray):
            return _of_numpy(field, np.asarray(column), ~np.ma.getmaskarray(column))
    except (EpsilondError, MemoryError):
        raise
    except Exception as error:
        # A library's own message may quote a cell.
        message = f"has a type that cannot be read ({type(error).__name__}); turn it into text"
        raise InvalidArgument(message, field=field) from None
    return _of_objects(column)


def _of_objects(items: Iterable[Any]) -> Cells:
    array = np.fromiter(items, object)
    return Cells(array, np.ones(len(array), bool))


def _masked(array: Vector, present: Mask) -> Cells:
    if not present.all():
        array = array.copy()
        array[~present] = None if array.dtype == object else 0
    return Cells(array, present)


def _of_labels(labels: Labels) -> Cells:
    if not len(labels.positions):
        return _of_objects(labels.tolist())
    return _of_objects(labels.texts).take(labels.positions, np.ones(len(labels), bool))


def _of_numpy(field: str, array: Vector, present: Mask, *, is_utc: bool = False) -> Cells:
    if array.dtype.kind not in "mM":
        return _masked(array if array.dtype.kind in "biuf" else array.astype(object), present)
    present = present & ~np.isnat(array)
    distinct, positions = np.unique(_masked(array, present).array, return_inverse=True)
    moments = cells.moments(field, distinct)
    if is_utc:
        moments = [moment.replace(tzinfo=UTC) for moment in moments]
    return _of_objects(moments).take(positions, present)


def _of_pandas(field: str, column: Any) -> Cells:
    dtype, present = column.dtype, ~np.asarray(column.isna())
    # pandas compares the Python strings that it factorizes only as far as their first NUL.
    if isinstance(dtype, np.dtype) or getattr(dtype, "storage", None) == "python":
        return _of_numpy(field, column.to_numpy(), present)
    if is_a(dtype, "pandas", "ArrowDtype"):
        found = _of_arrow(field, column.array.__arrow_array__())
        return replace(found, present=found.present & present)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return Cells(column.to_numpy(dtype.numpy_dtype, na_value=False), present)
    positions, distinct = column.factorize()
    if is_a(dtype, "pandas", "CategoricalDtype"):
        distinct = dtype.categories.take(distinct.codes)
    return unpack(field, np.asarray(distinct)).take(positions, present)


def _of_polars(field: str, column: Any) -> Cells:
    dtype, present = column.dtype, column.is_not_null().to_numpy()
    if arrays.is_too_wide_for_numpy(dtype):
        return _of_objects(column.to_list())
    if dtype.is_integer() or dtype.is_float() or dtype.to_python() is bool:
        return Cells(column.fill_null(strategy="zero").to_numpy(), present)
    if is_a(dtype, "polars", "Date", "Datetime", "Duration"):
        is_utc = getattr(dtype, "time_zone", None) is not None
        return _of_numpy(field, column.to_numpy(), present, is_utc=is_utc)
    if dtype.to_python() is str:
        column = column.cast(str)
        distinct = column.drop_nulls().unique()
        positions = column.replace_strict(distinct, np.arange(len(distinct)), default=0)
        return _of_objects(distinct.to_list()).take(positions.to_numpy().astype(int), present)
    return _of_objects(column.to_list())


def _of_arrow(field: str, column: Any) -> Cells:
    arrow = sys.modules["pyarrow"]
    types, kind = arrow.types, column.type
    column = column if isinstance(column, arrow.ChunkedArray) else arrow.chunked_array([column])
    if types.is_dictionary(kind):
        return _of_arrow_dictionary(field, column)
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return _of_pandas(field, column.to_pandas())
    present = np.asarray(column.is_valid(), bool)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        kept = np.asarray(column.drop_null() if column.null_count else column)
        if not column.null_count:
            return Cells(kept, present)
        numbers = np.zeros(len(present), kept.dtype)
        numbers[present] = kept
        return Cells(numbers, present)
    if types.is_timestamp(kind) or types.is_duration(kind) or types.is_date(kind):
        array = np.asarray(column.cast(arrow.date32()) if types.is_date(kind) else column)
        return _of_numpy(field, array, present, is_utc=getattr(kind, "tz", None) is not None)
    if types.is_time(kind):
        return _of_objects(column.cast(arrow.time64("us"), safe=False).to_pylist())
    try:
        encoded = column.dictionary_encode()
    except NotImplementedError:
        return _of_objects(column.to_pylist())
    # All its chunks share one dictionary.
    distinct = encoded.chunks[0].dictionary.to_pylist() if encoded.chunks else []
    positions = arrow.chunked_array([chunk.indices for chunk in encoded.chunks], arrow.int32())
    return _of_objects(distinct).take(np.asarray(positions.fill_null(0)), present)


def _of_arrow_dictionary(field: str, column: Any) -> Cells:
    """Chunks may each have a dictionary of their own, or share one."""
    arrow = sys.modules["pyarrow"]
    positions, dictionaries, size = [np.empty(0, np.int64)], [], 0
    starts: dict[object, int] = {}
    for chunk in column.chunks:
        entries = chunk.dictionary
        memory = (
            entries.offset,
            len(entries),
            *(getattr(b, "address", 0) for b in entries.buffers()),
        )
        if memory not in starts:
            starts[memory], size = size, size + len(entries)
            dictionaries.append(entries)
        indices = np.asarray(chunk.indices.cast(arrow.int64()).fill_null(-1))
        positions.append(np.where(indices < 0, -1, indices + starts[memory]))
    rows = np.concatenate(positions)
    joined = arrow.chunked_array(dictionaries, column.type.value_type)
    return _of_arrow(field, joined).take(rows, rows >= 0)
