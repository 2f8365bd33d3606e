"""A pair of distributions P and Q, seen through a partition of their outcomes into cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from epsilond_backends.accountants.tight.rounding import Floats


@dataclass(frozen=True)
class Cells:
    """Each field is an interval with a column for each cell. The loss is log(P/Q).

    An outcome's loss lies between `low` and `high`. `merged` is the loss of the cell as a whole.
    """

    log_p: Floats
    log_q: Floats
    low: Floats
    merged: Floats
    high: Floats

    def __len__(self) -> int:
        return int(self.log_p.shape[1])

    def swapped(self) -> Self:
        """The same cells for the pair (Q, P)."""
        return type(self)(
            self.log_q, self.log_p, -self.high[::-1], -self.merged[::-1], -self.low[::-1]
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(field, axis=1) for field in fields))
