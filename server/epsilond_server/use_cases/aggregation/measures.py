"""What must be measured to answer a query, and how far one person can move each measure."""

from fractions import Fraction

from epsilond.values.aggregation import MOMENTS, Bounds, Query, quantile_of
from epsilond_backends.aggregation.candidates import Candidates
from epsilond_server.use_cases.aggregation.value_grid import SQUARE_REACH, ValueGrid


class Measures:
    def __init__(self, query: Query) -> None:
        asked, rows = set(query.metrics), query.rows_per_group
        self.query = query
        self.sensitivities: dict[str, int] = {}
        """For each total, how far one person can move it in one group."""
        self.count = "users" if rows == 1 and not _needs_own_count(query) else "count"
        """The total that counts rows. With one row a person, there is seldom need to pay twice."""
        self.is_count_selected = self.count == "users" and query.public_keys is None
        """Whether that total also chose the groups, so that its noise leans upward in them."""
        if "users" in asked or query.public_keys is None:
            self.sensitivities["users"] = 1
        if asked & {"count", "mean", "variance"}:
            self.sensitivities[self.count] = rows
        self.grid: ValueGrid | None = None
        if query.bounds and asked.intersection(MOMENTS):
            self.grid = ValueGrid.over(query.bounds, self._centre(query.bounds))
            self.sensitivities["sum"] = rows * self.grid.reach
        if "variance" in asked:
            self.sensitivities["squares"] = rows * SQUARE_REACH
        self.quantiles: dict[str, Fraction] = {
            metric: share for metric in query.metrics if (share := quantile_of(metric)) is not None
        }
        self.candidates = Candidates(query.bounds) if query.bounds and self.quantiles else None

    @property
    def names(self) -> list[str]:
        return [*self.sensitivities, *self.quantiles]

    def _centre(self, bounds: Bounds) -> float:
        """Summing from the middle halves the reach, but the count's noise comes in to undo it."""
        middle = (bounds.lower + bounds.upper) / 2
        if {"mean", "variance"}.intersection(self.query.metrics):
            return middle
        if self.count not in self.sensitivities or self.is_count_selected:
            return 0.0
        # The sum's variance goes as ((far - centre)/its weight)² + (centre/the count's weight)².
        ratio = self.query.weights.get("sum", 1) / self.query.weights.get(self.count, 1)
        best = max(bounds.lower, bounds.upper, key=abs) / (1 + ratio * ratio)
        return min(middle, best, key=abs)


def _needs_own_count(query: Query) -> bool:
    """Whether a count or a sum would otherwise take in the noise that passed the threshold."""
    asked, bounds = set(query.metrics), query.bounds
    is_centred = bounds and bounds.lower != -bounds.upper and asked & {"mean", "variance"}
    return query.public_keys is None and bool("count" in asked or ("sum" in asked and is_centred))
