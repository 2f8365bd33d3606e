"""Statistical assertions. Each is wrong about a correct sampler at most once in 1e9 runs."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-9
# With this many expected in each bin the chi-square law is accurate far into its tail.
_LEAST_EXPECTED = 200


def assert_rate(hits, trials, probability):
    """`hits` is a plausible draw of Binomial(trials, probability)."""
    least = stats.binom.ppf(FALSE_ALARM / 2, trials, probability)
    most = stats.binom.isf(FALSE_ALARM / 2, trials, probability)
    assert least <= hits <= most, f"{hits} of {trials} is outside [{least}, {most}]"


def assert_rate_at_most(hits, trials, probability):
    most = stats.binom.isf(FALSE_ALARM, trials, probability)
    assert hits <= most, f"{hits} of {trials} is above {most}"


def assert_mass_function(samples, support, masses):
    """A chi-square test of integer samples. Rare values and those off `support` share one bin."""
    samples, support = np.asarray(samples, np.int64), np.asarray(support)
    expected = np.asarray(masses, float) * len(samples)
    common = expected >= _LEAST_EXPECTED
    values, counts = np.unique(samples, return_counts=True)
    seen = dict(zip(values.tolist(), counts.tolist(), strict=True))
    observed = np.array([seen.get(value, 0) for value in support[common].tolist()])
    expected = expected[common]
    rest = max(len(samples) - expected.sum(), 0)
    assert_rate(len(samples) - observed.sum(), len(samples), rest / len(samples))
    assert len(observed) > 1, "too few samples for a chi-square test"
    result = stats.chisquare(observed, expected * observed.sum() / expected.sum())
    # A tenth of the rate, to leave room for the law's approximation.
    assert result.pvalue > FALSE_ALARM / 10, f"chi-square p = {result.pvalue:.3g}"


def is_close_by_vote(draw, draw_textbook, case):
    """The closeness test of Google's library: ballots of 9 votes on the l2 distance of histograms.

    Its authors put a wrong ballot at under 8.9e-4, so three lost ballots come to under 1e-9.
    """
    count = case["number_of_samples"]

    def vote():
        bins = [np.floor(d(count) / case["granularity"] + 0.5) for d in (draw, draw_textbook)]
        least = min(b.min() for b in bins)
        size = int(max(b.max() for b in bins) - least) + 1
        a, b = (np.bincount((x - least).astype(np.int64), minlength=size) * 1.0 for x in bins)
        collisions = (a @ (a - 1) + b @ (b - 1)) / 2 - (count - 1) / count * (a @ b)
        return collisions < case["l2_tolerance"] ** 2 * count * (count - 1) / 4

    def ballot():
        tally = {True: 0, False: 0}
        while 2 * max(tally.values()) < case["number_of_votes"]:
            tally[bool(vote())] += 1
        return tally[True] > tally[False]

    return any(ballot() for _ in range(3))
