"""One query's table: its plan, which is public, and the drawing of it from exact totals."""

import numpy as np

from epsilond.errors import InvalidArgument
from epsilond.values.aggregation import Query
from epsilond.values.arrays import FloatArray, IntArray
from epsilond.values.checks import INT64_MAX
from epsilond.values.labels import Labels
from epsilond.values.tables import AggregationPlan, MetricNoise, Table
from epsilond_server.settings.limits import Limits
from epsilond_server.use_cases.aggregation.estimates import Estimates
from epsilond_server.use_cases.aggregation.margins import margin
from epsilond_server.use_cases.aggregation.measures import Measures
from epsilond_server.use_cases.aggregation.quantiles import Points
from epsilond_server.use_cases.aggregation.split import best_split
from epsilond_server.use_cases.aggregation.totals import Totals
from epsilond_server.use_cases.mechanisms import Mechanisms, add_noise

# A figure and the ends of its interval; an integer key, or a text's framing; a metric's plan.
_BYTES_PER_CELL = 24
_BYTES_PER_KEY = 8
_BYTES_PER_PART = 400


class Design:
    def __init__(self, query: Query, mechanisms: Mechanisms, limits: Limits) -> None:
        self._query = query
        self._limits = limits
        self.measures = Measures(query)
        if (keys := query.public_keys) is not None:
            size = self._answer_sizes(keys, np.arange(len(keys)))[-1]
            limits.enforce("max_message_bytes", size, "bytes in an answer", field="public_keys")
            draws = len(keys) * len(self.measures.quantiles)
            limits.enforce("max_quantiles", draws, "percentiles in a table", field="public_keys")
        self.split = best_split(self.measures, mechanisms)
        self._estimates = Estimates(self.measures, self.split.noises, limits.max_rows)
        threshold, reliable_users = self._group_sizes() if keys is None else (None, None)
        self.plan = AggregationPlan(
            epsilon=query.epsilon,
            delta=self.split.delta,
            rho=self.split.rho,
            parts=self.split.parts,
            noise=tuple(self._noise(metric) for metric in query.metrics if metric != "variance"),
            threshold=threshold,
            reliable_users=reliable_users,
            granularity=None if self.measures.grid is None else self.measures.grid.step,
        )

    def draw(self, totals: Totals) -> Table:
        noisy: dict[str, FloatArray] = {}
        groups, truncated = np.arange(len(totals.keys)), False
        if self.plan.threshold is not None:
            groups, noisy["users"], truncated = self._select(totals, self.plan.threshold)
        for name, noise in self.split.noises.items():
            if name not in noisy:
                noisy[name] = add_noise(noise, totals.sums[name][groups]).astype(float)
        if (points := self.measures.points) is not None:
            noisy |= self._quantiles(totals, groups, points)
        keys = totals.keys
        return Table(
            keys=Labels(texts=[keys.texts[group] for group in groups.tolist()])
            if keys.is_text
            else Labels(integers=keys.integers[groups]),
            columns=[self._estimates.column(metric, noisy) for metric in self._query.metrics],
            plan=self.plan,
            truncated=truncated,
        )

    def _group_sizes(self) -> tuple[int, int]:
        noise = self.split.noises["users"]
        try:
            above = int(noise.threshold(self.split.threshold_delta, integer=True))
        except InvalidArgument as refusal:
            raise InvalidArgument(refusal.message, field="delta") from None
        # A group that reaches `min_users` is as new to the table as one that gets its first person.
        threshold = min(above + self._query.min_users - 1, INT64_MAX)
        reliable = max(threshold + int(margin(noise, self._query.alpha)), self._query.min_users)
        return threshold, min(reliable, INT64_MAX)

    def _noise(self, metric: str) -> MetricNoise:
        if (points := self.measures.points) is None or metric not in self.split.quantiles:
            return self._estimates.noise[metric]
        rows = self.split.quantiles[metric].rank_margin(len(points), self._query.alpha)
        return MetricNoise(metric=metric, margin=rows, per_row=True)

    def _select(self, totals: Totals, threshold: int) -> tuple[IntArray, FloatArray, bool]:
        """The groups that pass, by key; their noisy users; and whether any had to be cut."""
        (groups,) = (totals.sums["users"] >= self._query.min_users).nonzero()
        users = add_noise(self.split.noises["users"], totals.sums["users"][groups])
        groups, users = groups[users >= threshold], users[users >= threshold].astype(float)
        if totals.keys.is_text:
            # They are numbered as they arrived, which would tell whose row came first.
            texts = [totals.keys.texts[group] for group in groups.tolist()]
            order = sorted(range(len(texts)), key=texts.__getitem__)
            groups, users = groups[order], users[order]
        # A refusal here would depend on the noise. Cutting reads only what could be published.
        largest = np.argsort(-users, kind="stable")
        sizes = self._answer_sizes(totals.keys, groups[largest])
        room = int(sizes.searchsorted(self._limits.max_message_bytes, side="right"))
        if self.measures.quantiles:
            room = min(room, self._limits.max_quantiles // len(self.measures.quantiles))
        kept = np.sort(largest[:room])
        return groups[kept], users[kept], room < len(groups)

    def _answer_sizes(self, keys: Labels, groups: IntArray) -> IntArray:
        """A bound on the answer's bytes, with the first group, the first two, and so on."""
        sizes = np.full(len(groups), _BYTES_PER_KEY + _BYTES_PER_CELL * len(self._query.metrics))
        if keys.is_text:
            sizes += np.array([len(keys.texts[g].encode()) for g in groups.tolist()], np.int64)
        sizes[:1] += _BYTES_PER_PART * (len(self._query.metrics) + 2)
        return np.cumsum(sizes)

    def _quantiles(self, totals: Totals, groups: IntArray, points: Points) -> dict[str, FloatArray]:
        names = sorted(self.split.quantiles, key=self.measures.quantiles.__getitem__)
        drawn = np.empty((len(groups), len(names)), np.int64)
        for row, runs in zip(drawn, totals.runs(groups, len(points)), strict=True):
            # Sorting keeps a higher percentile from coming out below a lower one.
            row[:] = sorted(self.split.quantiles[name].draw(runs) for name in names)
        return dict(zip(names, points.values(drawn).T, strict=True))
