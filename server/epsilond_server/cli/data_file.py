"""Reads columns from a CSV or Parquet file, through DuckDB. No error quotes a cell."""

import contextlib
import glob
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from epsilond.errors import InvalidArgument
from epsilond.values.arrays import FloatArray, IntArray
from epsilond.values.labels import Labels

# Private rows must not be spilled to disk, and reading a file must not download anything.
_CONFIG: Any = {"temp_directory": "", "autoinstall_known_extensions": False}
_PARQUET_SUFFIXES = (".parquet", ".pq")
_NOT_A_TABLE = (
    "is not a CSV table. Look for a row with more or fewer cells than the header, a line of "
    "spaces, an open quote, or mixed line endings; see --delimiter, --skip and --encoding. A "
    "Parquet file's name must end in .parquet"
)
# Spaces around a cell, or another way to encode an accent, would make two people of one.
_CELL = r"""
    CREATE MACRO cell(raw) AS
    nullif(nfc_normalize({case}(trim(raw::VARCHAR, e' \t\r\n' || chr(160)))), '')
"""
_CASE_TWINS = """
    SELECT count(*) > count(DISTINCT lower(label::VARCHAR))
    FROM (SELECT DISTINCT {column} AS label FROM complete)
"""
_NUMBERED_ROWS = """
    SELECT people.number AS person, groups.number AS key, value
    FROM complete
    JOIN (SELECT person, row_number() OVER () AS number FROM (SELECT DISTINCT person FROM complete))
        AS people USING (person)
    JOIN groups USING (key)
"""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a CSV file is written. DuckDB works out what is not given."""

    delimiter: str | None = None
    encoding: str = "utf-8"
    skip: int | None = None
    decimal_comma: bool = False
    missing: Sequence[str] = ()
    ignore_case: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class FileRows:
    privacy_ids: IntArray
    keys: Labels | None
    values: FloatArray | None
    case_twins: Sequence[str]
    """Which of "ids" and "keys" include two that differ only in letter case."""


def join_key(parts: Sequence[str]) -> str:
    """One text for the cells of a row's key columns, from which `split_key` gets them back."""
    return parts[0] if len(parts) == 1 else json.dumps(parts, ensure_ascii=False)


def split_key(key: str, columns: int) -> list[str]:
    return json.loads(key) if columns > 1 else [key]


def read_rows(
    path: Path, dialect: Dialect, *, user: str, keys: Sequence[str], value: str | None
) -> FileRows:
    """The rows that lack no cell. Ids and keys are read as text, whatever they look like."""
    with _opened(path, dialect) as file:
        cells = file.cells([user, *keys, *([] if value is None else [value])])
        key_list = f"[{', '.join(cells[1 : len(keys) + 1])}]::VARCHAR[]"
        text = "'0'" if value is None else cells[-1]
        file.load(f"{cells[0]} AS person, {key_list} AS key, {text} AS text")
        # With a decimal comma, a point separates thousands, and must not pass for a decimal one.
        number = (
            "translate(text, '−,.', '-.!')" if dialect.decimal_comma else "replace(text, '−', '-')"
        )
        file.run(f"""
            CREATE VIEW complete AS
            SELECT person, key, try_cast({number} AS DOUBLE) AS value, rowid + 1 AS place FROM cells
            WHERE person IS NOT NULL AND text IS NOT NULL AND list_count(key) = len(key)
        """)
        bad = "SELECT min(place) FROM complete WHERE value IS NULL OR NOT isfinite(value)"
        if (place := file.run(bad).fetchall()[0][0]) is not None:
            mark = "comma" if dialect.decimal_comma else "point"
            raise InvalidArgument(
                f"must hold finite numbers, with a decimal {mark} and no units or thousands "
                f"separators, and row {place:,} below the header does not; "
                "see --decimal-comma and --missing",
                field=f"column {value!r}",
            )
        file.run("""
            CREATE TABLE groups AS
            SELECT key, (row_number() OVER () - 1)::INTEGER AS number
            FROM (SELECT DISTINCT key FROM complete)
        """)
        twins = [
            kind
            for kind, column in (("ids", "person"), ("keys", "key"))
            if file.run(_CASE_TWINS.format(column=column)).fetchall()[0][0]
        ]
        names = file.run("SELECT key FROM groups ORDER BY number").fetchall()
        found = {name: np.asarray(a) for name, a in file.run(_NUMBERED_ROWS).fetchnumpy().items()}
    texts = [join_key(parts) for (parts,) in names]
    return FileRows(
        found["person"],
        Labels(texts=texts, positions=found["key"]) if keys else None,
        None if value is None else found["value"],
        twins,
    )


def as_cells(texts: Sequence[str], dialect: Dialect) -> list[str]:
    """Each text as it would be read from a file."""
    with duckdb.connect(config=_CONFIG) as database:
        database.execute(_cell_macro(dialect))
        found = database.execute("SELECT cell(unnest(?::VARCHAR[]))", [list(texts)]).fetchall()
    return [cell or "" for (cell,) in found]


def read_keys(path: Path, dialect: Dialect, keys: Sequence[str]) -> list[str]:
    with _opened(path, dialect) as file:
        file.load(", ".join(file.cells(keys)))
        return [join_key(row) for row in file.run("FROM cells").fetchall() if None not in row]


class _File:
    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path, dialect: Dialect) -> None:
        self.run = database.execute
        self._path = path
        # DuckDB would read a name with brackets or stars as a pattern.
        self._parameters: dict[str, object] = {"path": glob.escape(str(path.absolute()))}
        self._source = "read_parquet($path, hive_partitioning = false)"
        if path.suffix.lower() not in _PARQUET_SUFFIXES:
            given = {
                "delim": dialect.delimiter,
                "encoding": dialect.encoding,
                "skip": dialect.skip,
                "nullstr": ["", *dialect.missing],
                "compression": "gzip" if path.suffix.lower() == ".gz" else None,
            }
            options = {name: option for name, option in given.items() if option is not None}
            self._parameters |= options
            # No row may change how another is read, by suggesting a type or a way of quoting.
            self._source = f"""read_csv(
                $path, header = true, all_varchar = true, quote = '"', escape = '"', comment = '',
                hive_partitioning = false, {", ".join(f"{name} = ${name}" for name in options)}
            )"""
        self.run(_cell_macro(dialect))

    def cells(self, names: Sequence[str]) -> list[str]:
        """SQL for each named column. It goes by position, so no name ever enters a query."""
        described = self.run(f"DESCRIBE FROM {self._source}", self._parameters).fetchall()
        headings = [heading for heading, *_ in described]
        folded = [heading.strip().casefold() for heading in headings]
        absent = [name for name in names if name.strip().casefold() not in folded]
        if not absent:
            return [f"cell(#{folded.index(name.strip().casefold()) + 1})" for name in names]
        # Unless some name is there, the first row may be somebody's data, and is not shown.
        if len(absent) < len(names):
            hint = f"its columns are {', '.join(headings)}"
        elif len(headings) > 1:
            hint = (
                "if a title stands above the header, give --skip and its number of lines; "
                "or some row may have more or fewer cells than the header"
            )
        else:
            hint = f"it is empty, or it {_NOT_A_TABLE}"
        raise InvalidArgument(f"has no column {absent[0]!r}; {hint}", field=self._path.name)

    def load(self, columns: str) -> None:
        self.run(f"CREATE TABLE cells AS SELECT {columns} FROM {self._source}", self._parameters)


def _cell_macro(dialect: Dialect) -> str:
    return _CELL.format(case="lower" if dialect.ignore_case else "")


@contextlib.contextmanager
def _opened(path: Path, dialect: Dialect) -> Iterator[_File]:
    try:
        with duckdb.connect(config=_CONFIG) as database:
            database.execute("SET enable_progress_bar = false")
            yield _File(database, path, dialect)
    except duckdb.Error as error:
        raise InvalidArgument(_cause(error, path), field=path.name) from None


def _cause(error: duckdb.Error, path: Path) -> str:
    """DuckDB's own message quotes the row, so only its line number and its kind are kept."""
    text = str(error)
    line = f"line {found[1]} " if (found := re.search(r"Error on Line: (\d+)", text)) else ""
    if isinstance(error, duckdb.OutOfMemoryException):
        return "does not fit in memory; see docs/sql-recipe.md"
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return "is not a whole Parquet file"
    if "GZIP" in text.upper():
        return "is not a whole gzip file"
    if "Invalid unicode" in text or "encoded" in text:
        return f"{line}is not in the expected encoding; save the file as UTF-8, or give --encoding"
    return f"{line}{_NOT_A_TABLE}"
