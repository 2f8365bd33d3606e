"""Tables of many like groups, which make a sample of one group's figures."""

import numpy as np

GROUPS = 10_000


def like_groups(dp, values, *, groups=GROUPS, public=True, **query):
    """Each group has one row for each of `values`, and each row is another person's."""
    keys = np.repeat(np.arange(groups), len(values))
    return dp.aggregation.aggregate(
        privacy_ids=np.arange(len(keys)),
        keys=keys,
        values=np.tile(values, groups),
        public_keys=np.arange(groups) if public else None,
        **{"max_groups_per_user": 1} | query,
    )


def misses(intervals, truth):
    return np.count_nonzero((truth < intervals.lower) | (intervals.upper < truth))
