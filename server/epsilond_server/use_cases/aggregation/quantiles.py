"""Calibrates a percentile's exponential mechanism to its share of a table's privacy."""

from fractions import Fraction

from epsilond_backends.aggregation.percentiles import Percentile


def calibrate(share: Fraction, epsilon: Fraction, most_rows: int) -> Percentile:
    """It is `epsilon`-DP over all the groups, and epsilon²/8-zCDP (Cesar and Rogers, 2021).

    One person has `most_rows` in the whole table. Each moves the wanted rank by `share`, and a
    candidate's ranks by 0 or 1. The candidates and their weights do not depend on the rows.
    """
    sensitivity = most_rows * max(share, 1 - share)
    return Percentile(share, epsilon / (2 * sensitivity))
