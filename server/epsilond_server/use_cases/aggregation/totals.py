"""The exact totals of the capped rows: everything that the noise has to cover."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from epsilond.values.arrays import IntArray
from epsilond.values.labels import Labels
from epsilond_server.use_cases.aggregation import capping
from epsilond_server.use_cases.aggregation.measures import Measures
from epsilond_server.use_cases.aggregation.quantiles import POINT_BITS, Runs
from epsilond_server.use_cases.aggregation.upload import Columns

_GROUP_SHIFT = POINT_BITS + 1


@dataclass(frozen=True, repr=False, eq=False)
class Totals:
    keys: Labels
    sums: Mapping[str, IntArray]
    """By the measure's name, an integer for each key."""
    places: IntArray
    """For quantiles, each group and point that has rows, as one number, in ascending order."""
    rows_at: IntArray

    def runs(self, groups: IntArray, points: int) -> Iterator[Runs]:
        starts, ends = (self.places.searchsorted(g << _GROUP_SHIFT) for g in (groups, groups + 1))
        for span in map(slice, starts.tolist(), ends.tolist()):
            taken = self.places[span] & ((1 << _GROUP_SHIFT) - 1)
            yield Runs.around(taken, self.rows_at[span], points)


def add_up(columns: Columns, measures: Measures) -> Totals:
    query, grid, points = measures.query, measures.grid, measures.points
    sums = {name: np.zeros(len(columns.keys), np.int64) for name in measures.sensitivities}
    places = [np.empty(0, np.int64)]
    for kept in capping.cap(
        columns.people,
        columns.groups,
        most_groups=query.max_groups_per_user,
        most_rows=query.rows_per_group,
    ):
        groups = columns.groups[kept.rows]
        if "users" in sums:
            np.add.at(sums["users"], kept.memberships, 1)
        if "count" in sums:
            np.add.at(sums["count"], groups, 1)
        if grid is not None:
            steps = grid.steps(columns.values[kept.rows])
            np.add.at(sums["sum"], groups, steps)
            if "squares" in sums:
                np.add.at(sums["squares"], groups, grid.squares(steps))
        if points is not None:
            places.append(groups << _GROUP_SHIFT | points.nearest(columns.values[kept.rows]))
    return Totals(columns.keys, sums, *np.unique(np.concatenate(places), return_counts=True))
