"""Reads a Parquet file, or a folder of them as Spark and Hive write it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NoReturn
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from epsilond.errors import InvalidArgument
from epsilond_server.cli.files.dialect import Sheet, find_columns

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_KEEPS_OLD_ROWS = "whose files include rows that were deleted or changed; export it as Parquet"
_NOT_PLAIN_FOLDERS = {
    "_delta_log": f"is a Delta table, {_KEEPS_OLD_ROWS}",
    ".hoodie": f"is a Hudi table, {_KEEPS_OLD_ROWS}",
    "_temporary": "is still being written, or its job failed: it holds a folder _temporary",
}


def read_file(file: BinaryIO, names: Sequence[str], title: str) -> Sheet:
    return _as_sheet(_read(file, {}, names, title, "is not a whole Parquet file"))


def read_folder(folder: Path, names: Sequence[str], title: str) -> Sheet:
    fault = "holds a file that is not whole Parquet; a folder is read only if all its files are"
    tables = []
    for path in _files_in(folder, title):
        # A partition's value stays text, or one partition could choose the type of the others.
        pairs = (part.partition("=") for part in path.relative_to(folder).parts[:-1])
        partitions = {unquote(name): unquote(value) for name, is_pair, value in pairs if is_pair}
        with path.open("rb") as file:
            tables.append(_read(file, partitions, names, title, fault))
    if not tables:
        raise InvalidArgument("is a folder with no Parquet files", field=title)
    columns = []
    for index, name in enumerate(names):
        parts = [pa.table({"": table.column(index)}) for table in tables]
        try:
            columns.append(pa.concat_tables(parts, promote_options="permissive").column(0))
        except pa.ArrowException:
            kinds = " and ".join(sorted({str(part.column(0).type) for part in parts}))
            message = f"has files that differ in the type of the column {name!r}: {kinds}"
            raise InvalidArgument(message, field=title) from None
    return _as_sheet(pa.table(columns, names=tables[0].column_names))


def _files_in(folder: Path, title: str) -> Iterator[Path]:
    def fail(error: OSError) -> NoReturn:
        raise error

    def is_data(name: str) -> bool:
        return "=" in name or not name.startswith(("_", "."))

    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        for name in _NOT_PLAIN_FOLDERS.keys() & set(folders):
            raise InvalidArgument(_NOT_PLAIN_FOLDERS[name], field=title)
        folders[:] = sorted(filter(is_data, folders))
        yield from (Path(parent, name) for name in sorted(filter(is_data, files)))


def _read(
    file: BinaryIO, partitions: Mapping[str, str], names: Sequence[str], title: str, fault: str
) -> pa.Table:
    try:
        # Spark's timestamps would overflow as nanoseconds.
        reader = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
        stored = reader.schema_arrow.names
        headings = [*stored, *(name for name in partitions if name not in stored)]
        chosen = [headings[at] for at in find_columns(names, headings, field=title)]
        table = reader.read([name for name in dict.fromkeys(chosen) if name in stored])
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        raise InvalidArgument(fault, field=title) from None

    def partition(value: str) -> pa.Array:
        cell = pa.scalar(None if value == _NULL_PARTITION else value, pa.string())
        return pa.repeat(cell, reader.metadata.num_rows)

    columns = [table[name] if name in stored else partition(partitions[name]) for name in chosen]
    return pa.table(columns, names=chosen)


def _as_sheet(table: pa.Table) -> Sheet:
    return Sheet(table.column_names, table.columns, lambda row: f"row {row + 1:,}")
