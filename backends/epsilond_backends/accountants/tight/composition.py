"""All the steps of an event, each cut into cells."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from epsilond_backends.accountants.tight.cells import Cells
from epsilond_backends.accountants.tight.pairs import Pair
from epsilond_backends.accountants.tight.rounding import Floats, Integers


@dataclass(frozen=True)
class Composition:
    """Pair i runs `runs[i]` times, beside one Gaussian whose loss has a variance in `variance`."""

    pairs: list[Pair]
    runs: Floats
    variance: tuple[float, float]
    edges: list[Floats]
    cells: Cells
    """The cells of all pairs, one pair after another."""
    is_swapped: bool = False

    @classmethod
    def sketched(
        cls, runs: Mapping[Pair, int], variance: tuple[float, float], log_tail: float
    ) -> Self:
        """Coarse cells, whose tails hold a mass of about exp(log_tail) over all runs."""
        log_share = log_tail - math.log(sum(runs.values()))
        edges = [pair.sketch(log_share) for pair in runs]
        cells = Cells.joined([pair.cells(cut) for pair, cut in zip(runs, edges, strict=True)])
        return cls(list(runs), np.array(list(runs.values()), float), variance, edges, cells)

    @cached_property
    def owners(self) -> Integers:
        """The pair that each cell belongs to."""
        return np.repeat(np.arange(len(self.pairs)), [len(cut) + 1 for cut in self.edges])

    def swapped(self) -> Self:
        """The other direction of adjacency."""
        return replace(self, cells=self.cells.swapped(), is_swapped=not self.is_swapped)

    def refined(self, pieces: Integers) -> Self:
        """Cut each cell into about its number of `pieces`. Each pair's outer cells stay whole."""
        edges, parts, start = [], [], 0
        for pair, coarse in zip(self.pairs, self.edges, strict=True):
            marks = np.concatenate([[0], np.cumsum(pieces[start + 1 : start + len(coarse)])])
            edges.append(pair.snapped(np.interp(np.arange(marks[-1] + 1), marks, coarse)))
            parts.append(pair.cells(edges[-1]))
            start += len(coarse) + 1
        cells = Cells.joined(parts)
        return replace(self, edges=edges, cells=cells.swapped() if self.is_swapped else cells)
