"""Columns of privacy ids and keys. Messages name the rule, and never a label or a position."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from epsilond.errors import InvalidArgument
from epsilond.values.arrays import IntArray

Label: TypeAlias = Any
"""Text or an integer or, as a table's key, whatever the keys were: a date, a tuple, a bin."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Labels:
    """Either `integers` or `texts`. With `positions`, row i has the label `texts[positions[i]]`."""

    texts: Sequence[str] = ()
    integers: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    positions: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))

    def __post_init__(self) -> None:
        if len(self.texts) and len(self.integers):
            raise InvalidArgument("cannot be given together with texts", field="integers")
        at = self.positions
        if len(at) and not 0 <= at.min() <= at.max() < len(self.texts):
            raise InvalidArgument("must all be indexes into texts", field="positions")

    def __len__(self) -> int:
        return len(self.positions) or len(self.integers) or len(self.texts)

    @property
    def is_text(self) -> bool:
        return len(self.texts) > 0

    def tolist(self) -> list[Label]:
        if len(self.positions):
            return [self.texts[position] for position in self.positions.tolist()]
        return list(self.texts) or self.integers.tolist()

    def take(self, rows: slice | NDArray[np.bool_]) -> "Labels":
        """The labels of some rows, and at least one. Texts must have positions."""
        if self.is_text:
            return Labels(texts=self.texts, positions=self.positions[rows])
        return Labels(integers=self.integers[rows])

    def without_unused_texts(self) -> "Labels":
        used, positions = np.unique(self.positions, return_inverse=True)
        texts = [self.texts[position] for position in used.tolist()]
        return Labels(texts=texts, positions=positions.astype(np.int32))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TypedLabels(Labels):
    """A table's keys, when they are neither text nor integers. `texts` spells them out."""

    values: Sequence[Label]

    def tolist(self) -> list[Label]:
        return list(self.values)
