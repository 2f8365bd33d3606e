"""Reads a column of ids or keys."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any
from uuid import UUID

import numpy as np

from epsilond.columns import libraries
from epsilond.columns.libraries import Column, Mask
from epsilond.errors import InvalidArgument
from epsilond.values import cells
from epsilond.values.arrays import IntArray, Vector

# Cells of these very types are equal only if they have one canonical form.
_PLAIN = {str, int, bool, float, bytes, date, UUID, type(None)}
_ALREADY_CANONICAL = {str, int, bytes, date, UUID, type(None)}


@dataclass(frozen=True, repr=False, eq=False)
class LabelColumn:
    """Row i has the label `choices[codes[i]]` or, with no choices, the integer `codes[i]`.

    The choices are canonical, and all different. A row that is not `present` has any code.
    """

    codes: Vector
    present: Mask
    kind: cells.Kind
    choices: Sequence[Any] | None = None
    names: tuple[str, ...] = ()

    @functools.cached_property
    def factorized(self) -> tuple[Vector, Sequence[Any]]:
        """The codes and choices, even of integers."""
        if self.choices is not None:
            return self.codes, self.choices
        codes = np.zeros(len(self.codes), np.int64)
        distinct, codes[self.present] = np.unique(self.codes[self.present], return_inverse=True)
        return codes, distinct.tolist()

    def renamed(self, labels: Iterable[Any]) -> "LabelColumn":
        """With a new label for each choice. Equal ones merge, and None makes its rows missing."""
        codes, present, choices = _encode(labels)
        if not choices:
            return replace(self, present=np.zeros(len(self.codes), bool), choices=[])
        old = self.factorized[0]
        present = self.present if present.all() else self.present & present.take(old)
        return replace(self, codes=codes.take(old), present=present, choices=choices)


def read_labels(field: str, column: Column) -> LabelColumn:
    if isinstance(column, LabelColumn):
        return column
    if (parts := libraries.parts_of(column)) is not None:
        labels = zipped(field, [read_labels(field, part) for part in parts])
    else:
        found = libraries.unpack(field, column)
        if found.array.dtype == object:
            labels = _of_objects(field, found.array.tolist())
        else:
            labels = _of_numbers(field, found.array)
        rows, present = found.positions, found.present
        if not labels.present.all():
            present = present & (labels.present if rows is None else labels.present.take(rows))
        codes = labels.codes if rows is None else labels.codes.take(rows)
        labels = replace(labels, codes=codes, present=present)
    return replace(labels, names=libraries.names_of(column))


def zipped(field: str, parts: Sequence[LabelColumn]) -> LabelColumn:
    """A column of tuples. A row that lacks any of its cells is missing."""
    if not parts:
        raise InvalidArgument("must have at least one column", field=field)
    present = np.logical_and.reduce([part.present for part in parts])
    factors = [(codes[present], choices) for codes, choices in (p.factorized for p in parts)]
    joint = np.zeros(present.sum(), np.int64)
    for codes, choices in factors:
        # Numbering afresh after each column keeps the product within 64 bits.
        distinct, joint = np.unique(joint * len(choices) + codes, return_inverse=True)
    examples = np.zeros(len(distinct), np.int64)
    examples[joint] = np.arange(len(joint))
    columns = [map(choices.__getitem__, codes[examples].tolist()) for codes, choices in factors]
    codes = np.zeros(len(present), np.int64)
    codes[present] = joint
    kind = tuple(part.kind for part in parts)
    names = tuple(name for part in parts for name in part.names)
    return LabelColumn(codes, present, kind, list(zip(*columns, strict=True)), names)


def _of_numbers(field: str, numbers: Vector) -> LabelColumn:
    if numbers.dtype.kind != "f":
        kind = cells.BOOLEANS if numbers.dtype == bool else cells.INTEGERS
        codes = numbers if numbers.dtype == np.uint64 else numbers.astype(np.int64, copy=False)
        return LabelColumn(codes, np.ones(len(numbers), bool), kind)
    present = ~np.isnan(numbers)
    numbers = np.where(present, numbers, 0).astype(numbers.dtype)
    cells.check_digits_are_kept(field, numbers)
    kind_or_none = cells.NUMBERS if present.any() else None
    if (numbers == np.floor(numbers)).all():
        return LabelColumn(numbers.astype(np.int64), present, kind_or_none)
    distinct, codes = np.unique(numbers, return_inverse=True)
    choices = [cells.canonical(field, number) for number in distinct]
    return LabelColumn(codes, present, cells.NUMBERS, choices)


def _of_objects(field: str, items: Sequence[Any]) -> LabelColumn:
    types = set(map(type, items))
    if any(issubclass(kind, tuple) for kind in types):
        return _of_tuples(field, items)
    if not types <= _PLAIN:
        # One by one, since a type's own idea of equality may join cells that look different.
        items = [cells.canonical(field, item) for item in items]
        cells.kind_of(field, items)
    codes, present, choices = _encode(items)
    column = LabelColumn(codes, present, None, choices)
    if types <= _PLAIN and not types <= _ALREADY_CANONICAL:
        column = column.renamed(cells.canonical(field, choice) for choice in choices)
    return replace(column, kind=cells.kind_of(field, column.choices or ()))


def _of_tuples(field: str, items: Sequence[Any]) -> LabelColumn:
    rows = [item if isinstance(item, tuple) else cells.canonical(field, item) for item in items]
    widths = {len(row) if isinstance(row, tuple) else -1 for row in rows if row is not None}
    if len(widths) > 1:
        raise InvalidArgument("must all be tuples of one length, if any is a tuple", field=field)
    blank = (None,) * widths.pop()
    columns = zip(*(blank if row is None else row for row in rows), strict=True)
    return zipped(field, [_of_objects(field, column) for column in columns])


def _encode(labels: Iterable[Any]) -> tuple[IntArray, Mask, list[Any]]:
    """For each label, its index among the distinct ones and whether it is not None; and those."""
    seen: defaultdict[Any, int] = defaultdict(itertools.count().__next__, {None: -1})
    codes = np.fromiter(map(seen.__getitem__, labels), np.int64)
    return np.maximum(codes, 0), codes >= 0, list(seen)[1:]
