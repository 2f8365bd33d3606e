"""The true delta of an event, by methods that share no code with any accountant.

A curve maps an epsilon to a delta, for one ordered pair of distributions.
"""

import itertools
import math
from collections import Counter

import mpmath
import numpy as np
from scipy import special, stats

mp = mpmath.mp.clone()
mp.dps = 80


def gaussian_curve(shift):
    """Balle and Wang (2018). It also holds for a negative epsilon."""
    shift = mp.mpf(shift)
    return lambda epsilon: (
        mp.ncdf(shift / 2 - epsilon / shift)
        - mp.exp(epsilon) * mp.ncdf(-shift / 2 - epsilon / shift)
    )


def laplace_curve(loss):
    def curve(epsilon):
        if epsilon < -loss:
            return -mp.expm1(epsilon)
        return max(-mp.expm1((epsilon - mp.mpf(loss)) / 2), 0)

    return curve


def silent_curve(epsilon):
    """Of a release that reveals nothing."""
    return max(-mp.expm1(epsilon), 0)


def sampled_curves(symmetric_curve, rate):
    """For removing a record and for adding one (Zhu, Dong and Wang, 2022)."""
    rate = mp.mpf(rate)

    def removing(epsilon):
        ratio = 1 + mp.expm1(epsilon) / rate
        return rate * symmetric_curve(mp.log(ratio)) if ratio > 0 else -mp.expm1(epsilon)

    def adding(epsilon):
        weight = 1 - mp.exp(epsilon) * (1 - rate)
        return weight * symmetric_curve(epsilon + mp.log(rate / weight)) if weight > 0 else 0

    return removing, adding


def mixture_curves(first, second):
    """Of two mixtures of unit Gaussians, {mean: weight}, whose ratio rises along the line."""

    def total(mixture, term):
        mass = mp.fsum(weight * term(mp.mpf(mean)) for mean, weight in mixture.items())
        return mass / mp.fsum(mixture.values())

    def curve(p, q, sign, epsilon):
        def log_density(mixture, x):
            return mp.log(total(mixture, lambda mean: mp.exp(sign * mean * x - mean**2 / 2)))

        reach = 60 + max(abs(mean) for mean in (*p, *q))
        low, high = mp.mpf(-reach), mp.mpf(reach)
        # Delta is at a maximum in the threshold, so an error there counts squared.
        for _ in range(56):
            x = (low + high) / 2
            low, high = (low, x) if log_density(p, x) - log_density(q, x) > epsilon else (x, high)
        p_tail, q_tail = (total(one, lambda mean: mp.ncdf(sign * mean - x)) for one in (p, q))
        return max(p_tail - mp.exp(epsilon) * q_tail, 0)

    return (lambda at: curve(first, second, 1, at)), (lambda at: curve(second, first, -1, at))


def guarantee_outcomes(epsilon, delta):
    """The (P, Q) masses of the worst (epsilon, delta) release (Kairouz et al., 2015)."""
    rare = (1 - mp.mpf(delta)) / (1 + mp.exp(epsilon))
    common = rare * mp.exp(epsilon)
    return [(mp.mpf(delta), 0), (common, rare), (rare, common), (0, mp.mpf(delta))]


def response_outcomes(noise, buckets):
    wrong = mp.mpf(noise) / buckets
    right = 1 - mp.mpf(noise) + wrong
    return [(right, wrong), (wrong, right), (wrong * (buckets - 2),) * 2]


def discrete_laplace_outcomes(decay, shift):
    """Each tail has one loss, so it is one outcome."""
    ratio = mp.exp(-mp.mpf(decay))
    q = [ratio**x * (1 - ratio if 0 < x < shift else 1) / (1 + ratio) for x in range(shift + 1)]
    return list(zip(reversed(q), q, strict=True))


def sampled_outcomes(outcomes, rate):
    return [((1 - mp.mpf(rate)) * q + rate * p, q) for p, q in outcomes]


def repeated_outcomes(outcomes, runs):
    """Only how often each outcome came up matters."""
    outcomes = [outcome for outcome in outcomes if any(outcome)]
    result = []
    for draws in itertools.combinations_with_replacement(range(len(outcomes)), runs):
        times = Counter(draws)
        ways = math.factorial(runs) // math.prod(map(math.factorial, times.values()))
        result.append(
            tuple(ways * mp.fprod(outcomes[i][side] ** times[i] for i in times) for side in (0, 1))
        )
    return result


def joint_outcomes(first, second):
    return [(p * r, q * s) for p, q in first for r, s in second]


def composed_delta(outcomes, epsilon, curves=(silent_curve, silent_curve)):
    """Of finite outcomes beside one more release, in the worse direction."""
    epsilon = mp.mpf(epsilon)
    return max(
        mp.fsum(p * curve(epsilon - mp.log(p / q)) if q else p for p, q in pairs if p)
        for pairs, curve in zip((outcomes, [pair[::-1] for pair in outcomes]), curves, strict=True)
    )


def attack_delta(noise, rate, steps, group_size, epsilon):
    """A lower bound for DP-SGD, from tests on the largest output and on the sum of all outputs."""
    hits = np.arange(group_size + 1)[:, None]
    levels = np.linspace(0, 12 + group_size / noise, 2000)
    odds = stats.binom.pmf(hits, group_size, rate)
    tail = np.minimum((odds * special.ndtr(hits / noise - levels)).sum(axis=0), 1)
    with np.errstate(all="ignore"):
        log_p = np.log(-np.expm1(steps * np.log1p(-tail)))
        # The union bound stands in where the chance underflows.
        log_q = np.log(-np.expm1(steps * special.log_ndtr(levels)))
        log_q = np.where(levels < 30, log_q, math.log(steps) + special.log_ndtr(-levels))
        by_largest = np.exp(log_p) - np.exp(epsilon + log_q)

        # Rounding the number of hits down only weakens the test.
        total = stats.binom(steps * group_size, rate)
        spread = 12 * total.std() + 30
        counts = np.linspace(total.mean() - spread, total.mean() + spread, 400).round()
        counts = np.unique(counts.clip(0, steps * group_size))[:, None]
        reached = total.sf(counts - 1)
        odds = reached - np.append(reached[1:], [[0]], axis=0)
        shifts = counts / (noise * math.sqrt(steps))
        mean = total.mean() / (noise * math.sqrt(steps))
        levels = np.linspace(max(mean - 5, 0), shifts.max() + 12, 400)
        p = (odds * special.ndtr(shifts - levels)).sum(axis=0)
        by_sum = p - np.exp(epsilon + special.log_ndtr(-levels))
    return float(max(by_largest.max(), by_sum.max(), 0))


def long_run_delta(noise, rate, steps, group_size, epsilon):
    """The delta of DP-SGD for removing a user, to about six digits, or None if that fails.

    It integrates the loss's moment generating function by plain quadrature, which converges only
    where many steps make the loss smooth.
    """
    shifts = np.arange(group_size + 1)[:, None] / noise
    log_odds = stats.binom.logpmf(np.arange(group_size + 1), group_size, rate)[:, None]
    x = np.arange(-14, 14 + 8 / noise, 0.02)
    log_q = stats.norm.logpdf(x) + math.log(0.02)
    losses = np.log1p((np.exp(log_odds) * np.expm1(shifts * (x - shifts / 2))).sum(axis=0))

    def log_integrand(points):
        powers = np.multiply.outer(points + 1, losses)
        # Under Q the likelihood ratio has mean 1. Taking that term out keeps the digits.
        excess = np.expm1(powers) - np.multiply.outer(points + 1, np.expm1(losses))
        moments = special.log1p(excess @ np.exp(log_q))
        return steps * moments - points * epsilon - np.log(points * (points + 1))

    with np.errstate(all="ignore"):
        tilts = np.geomspace(1e-4, 1e7, 400)
        tilt = tilts[np.nanargmin(log_integrand(tilts))]
        tilted = np.exp(log_q + (tilt + 1) * losses)
        deviation = math.sqrt(steps * (tilted @ losses**2) / tilted.sum())
        spacing = min(0.2 / deviation, tilt / 15)
        terms = np.exp(log_integrand(tilt + 1j * spacing * np.arange(400)))
    fine, coarse = (
        (2 * terms[::stride].real.sum() - terms[0].real) * stride * spacing / (2 * math.pi)
        for stride in (1, 2)
    )
    has_converged = (
        abs(coarse - fine) < 1e-7 * fine
        and abs(terms[200:]).max() < 1e-10 * abs(terms[0])
        and steps * tilted[-1] < 1e-10 * fine
    )
    return float(fine) if has_converged else None
