"""The exact totals of the capped rows: everything that the noise has to cover."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from epsilond.values.aggregation import Bounds
from epsilond.values.arrays import FloatArray, IntArray
from epsilond.values.labels import Labels
from epsilond_server.use_cases.aggregation import capping
from epsilond_server.use_cases.aggregation.measures import Measures
from epsilond_server.use_cases.aggregation.upload import Columns

# An upload has at most 2^28 rows.
_GROUP_SHIFT = 28


@dataclass(frozen=True, repr=False, eq=False)
class Totals:
    keys: Labels
    sums: Mapping[str, IntArray]
    """By the measure's name, an integer for each key."""
    places: IntArray
    """For quantiles, each kept row's group and index in `values`, as one number, ascending."""
    values: FloatArray

    def sorted_values(self, groups: IntArray, bounds: Bounds) -> Iterator[FloatArray]:
        """The kept values of each group, clamped."""
        starts, ends = (self.places.searchsorted(g << _GROUP_SHIFT) for g in (groups, groups + 1))
        for span in map(slice, starts.tolist(), ends.tolist()):
            values = self.values.take(self.places[span] & ((1 << _GROUP_SHIFT) - 1))
            values.clip(bounds.lower, bounds.upper, out=values).sort()
            yield values


def add_up(columns: Columns, measures: Measures) -> Totals:
    query, grid = measures.query, measures.grid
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
        if measures.quantiles:
            places.append(groups << _GROUP_SHIFT | kept.rows)
    ascending = np.concatenate(places)
    ascending.sort()
    return Totals(columns.keys, sums, ascending, columns.values)
