"""Bounds on delta from an integral of the moment generating function along a vertical line."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from epsilond_backends.accountants.tight.atoms import Atoms
from epsilond_backends.accountants.tight.chernoff import Moments
from epsilond_backends.accountants.tight.rounding import SLACK, UNIT, Floats
from epsilond_backends.accountants.tight.spectrum import spectrum

_MAX_BLUR = 0.2
# For x > 0, 1 - exp(-_LIFT - sharpness·x) is within exp(-_LIFT) of 1.
_LIFT = 10.0


@dataclass(frozen=True)
class Contour:
    """Where to sample the integrand. Any choice is sound, and a good one is tight."""

    tilt: float
    period: float
    """The sum sees the delta curve wrapped around at this distance."""
    smoothing: float
    """The variance of the Gaussian that damps high frequencies."""
    sharpness: float
    """Below 1, 1 - exp(-sharpness·x) stands in for 1 - exp(-x), which suits huge losses."""
    count: int


def plan(
    moments: Moments,
    variance: float,
    *,
    epsilon: float,
    log_error: float,
    resolution: float,
    max_count: int,
) -> Contour:
    """Aim to err by exp(log_error) in delta and `resolution` in epsilon, from `epsilon` on."""
    tilts, heights = moments.tilts, moments.log_deltas(epsilon)
    gaps = tilts - tilts[:, None]
    from_right = np.where(gaps > 0, np.fmax(heights - log_error, 1) / gaps, np.inf).min(axis=1)
    periods = np.maximum(from_right, -log_error / tilts)
    # Round-off grows with the height, so only tilts that are nearly the best may compete.
    periods[~(heights <= heights[moments.best] + 2)] = np.inf
    choice = int(np.argmin(periods))
    tilt, period = float(tilts[choice]), float(periods[choice])
    if period == math.inf:
        tilt, period = moments.tilt, -log_error / moments.tilt

    resolution = min(resolution, 2 / tilt)
    sharpness = 2 * _LIFT / max(resolution, 2 * _LIFT)
    damping = max(min(resolution / (tilt + sharpness), (_MAX_BLUR / tilt) ** 2), variance, 1e-300)
    # The integral stops where the smoothing Gaussian has fallen to exp(-depth).
    depth = float(np.fmin(np.fmax(heights[choice] - log_error, 12), 32))
    span = math.sqrt(2 * depth) * period / (2 * math.pi)
    count = max(math.ceil(min(span / math.sqrt(damping), max_count)), 16)
    deviation = span / count
    return Contour(tilt, period, max(deviation * deviation - variance, 0.0), sharpness, count)


class Inversion:
    """The delta curve of some atoms, bounded from their own side."""

    def __init__(self, atoms: Atoms, moments: Moments, contour: Contour) -> None:
        self._atoms, self._moments, self._tilt = atoms, moments, contour.tilt
        self._side = 1 if atoms.is_upper else -1
        tilt, smoothing, count = contour.tilt, contour.smoothing, contour.count
        sharpness, spacing = contour.sharpness, 2 * math.pi / contour.period
        transform = spectrum(atoms, tilt, spacing, count)

        variance = atoms.variance + smoothing
        mean = variance * tilt + (atoms.variance + sharpness * smoothing) / 2
        log_factor = math.log(sharpness)
        if atoms.is_upper and sharpness < 1:
            mean += _LIFT / sharpness
            log_factor += 1.01 * math.exp(-_LIFT)
        self._centre = self._nudged(transform.centre, mean)
        self._log_scale = self._nudged(transform.log_scale, -variance * tilt * tilt / 2, log_factor)

        frequencies = spacing * np.arange(count)
        exponents = variance / 2 * frequencies**2
        weights = spacing / math.pi * np.exp(-exponents)
        weights[0] /= 2
        points = tilt + 1j * frequencies
        poles = points * (points + sharpness)
        ceilings = weights * (1 / np.abs(poles) + (0 if atoms.is_upper else smoothing))
        terms = ceilings * transform.sizes

        # After many steps nearly all terms are too small to be worth a cosine at each epsilon.
        kept = terms > UNIT * terms[0]
        points, kernel = points[kept], weights[kept] / poles[kept]
        if not atoms.is_upper:
            # In place of a Gaussian that adds loss, a test that tosses a coin near its threshold.
            kernel *= 1 + (points / sharpness + 1) * special.expm1(-sharpness * smoothing * points)
        self._frequencies = frequencies[kept]
        self._sizes = np.abs(kernel) * transform.sizes[kept]
        self._phases = np.angle(kernel) + transform.phases[kept]

        relative = np.where(kept, UNIT * count + SLACK * (2 + exponents), 1)
        last = frequencies[-1]
        left_out = (last**-2 + smoothing) * np.exp(-exponents[-1]) / (last * variance * math.pi)
        self._error = 1.01 * float(ceilings @ transform.errors + terms @ relative + left_out)
        self._error_per_distance = SLACK * float(terms @ frequencies)

        period = contour.period * (1 - SLACK)
        self._log_left_wraps = float(_log_geometric_sum(np.array(tilt * period)))
        gaps = moments.tilts - tilt
        self._log_right_wraps = np.where(gaps > 0, _log_geometric_sum(gaps * period), np.inf)

    def log_delta(self, epsilon: float) -> float:
        escaped = self._atoms.log_escape(epsilon)
        if epsilon == math.inf:
            return escaped
        return float(np.logaddexp(self._log_delta_without_escapes(epsilon), escaped))

    def _log_delta_without_escapes(self, epsilon: float) -> float:
        distance = self._nudged(self._centre, -epsilon)
        total = float(self._sizes @ np.cos(self._phases + self._frequencies * distance))
        total += self._side * (self._error + self._error_per_distance * abs(distance))
        bound = self._side * math.inf
        if 0 < total < math.inf:
            bound = self._nudged(self._log_scale, self._tilt * distance, math.log(total))
        chernoff = self._moments.log_deltas(epsilon)
        if self._atoms.is_upper:  # Wrapping around only adds to it.
            return float(np.fmin.reduce(chernoff, initial=bound))
        from_right = (chernoff + self._log_right_wraps).min()
        wrapped = float(np.logaddexp(self._log_left_wraps, from_right)) + 0.01
        if not wrapped < bound:
            return -math.inf
        return self._nudged(bound, math.log(-math.expm1(wrapped - bound)))

    def _nudged(self, *terms: float) -> float:
        """The sum, rounded to the atoms' side."""
        return sum(terms) + self._side * SLACK * sum(map(abs, terms))


def _log_geometric_sum(decay: Floats) -> Floats:
    """log Σ exp(-m·decay) over m >= 1."""
    result: Floats = -decay - np.log(-np.expm1(-decay))
    return result
