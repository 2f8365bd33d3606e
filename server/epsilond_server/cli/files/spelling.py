"""Labels as the command reads and writes them: as text, alike on any machine."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from epsilond.values import cells
from epsilond_server.cli.files.dialect import PADDING

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def _boolean(text: str) -> object:
    return {"true": 1, "false": 0}.get(text.lower(), text) if text.isalpha() else Decimal(text)


_PARSERS: dict[cells.Kind, Callable[[str], object]] = {
    cells.BOOLEANS: _boolean,
    cells.INTEGERS: Decimal,
    cells.NUMBERS: Decimal,
    cells.DECIMALS: Decimal,
    cells.DATES: datetime.fromisoformat,
    cells.TIMESTAMPS: datetime.fromisoformat,
    cells.INSTANTS: datetime.fromisoformat,
    cells.TIMES: time.fromisoformat,
    cells.UUIDS: UUID,
}
EXAMPLES: dict[cells.Kind, str] = {
    cells.BOOLEANS: "true",
    cells.DATES: "2025-12-31",
    cells.TIMESTAMPS: "2025-12-31 18:00",
    cells.INSTANTS: "2025-12-31 18:00+00:00",
    cells.TIMES: "18:00",
}


def spell(label: Any, kind: cells.Kind) -> str:
    if isinstance(kind, tuple):
        return f"({', '.join(map(spell, label, kind))})"
    if kind == cells.BOOLEANS:
        return "true" if label else "false"
    if isinstance(label, bytes):
        return label.decode() if _is_plain(label) else f"0x{label.hex()}"
    return f"{label:f}" if isinstance(label, Decimal) else str(label)


def respell(text: str, kind: cells.Kind) -> str | None:
    """The text as a cell of this kind is spelled, or None if no such cell can be meant."""
    if kind not in _PARSERS:
        return text
    try:
        label = cells.as_kind(cells.canonical("", _PARSERS[kind](text)), kind)
    except (ValueError, ArithmeticError):
        return None
    return None if label is None else spell(label, kind)


def trimmed(texts: Sequence[str]) -> list[str]:
    """Spaces around a cell, or another way to encode an accent, would make two people of one."""
    return [unicodedata.normalize("NFC", text.strip(PADDING)) for text in texts]


def lowered(texts: Sequence[str]) -> list[str]:
    # Letter for letter. Python's own would spell İ with two.
    return trimmed(pc.utf8_lower(pa.array(texts, pa.large_string())).to_pylist())


def as_number(text: str) -> str:
    """The one spelling of the number that a text writes, or else the text."""
    return (NUMBER.fullmatch(text) and respell(text, cells.DECIMALS)) or text


def join_key(parts: Sequence[str]) -> str:
    """One text for the cells of a row's key columns, from which `split_key` gets them back."""
    return parts[0] if len(parts) == 1 else json.dumps(parts, ensure_ascii=False)


def split_key(key: str, columns: int) -> list[str]:
    parts = json.loads(key) if columns > 1 else [key]
    if not isinstance(parts, list) or len(parts) != columns:
        raise ValueError("the key has another number of columns")
    return parts


def _is_plain(label: bytes) -> bool:
    """Some writers store text as bytes. No two labels may have one spelling."""
    return label.isascii() and label.decode().isprintable() and not label.startswith(b"0x")
