"""Exact privacy curves from closed forms and plain enumeration, to judge accountants by."""

import itertools
import math

import mpmath
import numpy as np
from scipy import optimize


def gaussian_delta(shift, epsilon):
    """Of N(shift, 1) against N(0, 1) (Balle and Wang, 2018)."""
    with mpmath.workdps(50):
        shift, epsilon = mpmath.mpf(shift), mpmath.mpf(epsilon)
        likely = mpmath.ncdf(shift / 2 - epsilon / shift)
        return float(likely - mpmath.exp(epsilon) * mpmath.ncdf(-shift / 2 - epsilon / shift))


def gaussian_epsilon(shift, delta):
    return epsilon_of(lambda epsilon: gaussian_delta(shift, epsilon), delta, shift * (shift + 20))


def epsilon_of(curve, delta, most):
    if curve(0) <= delta:
        return 0.0
    return optimize.brentq(lambda epsilon: curve(epsilon) - delta, 0, most, xtol=1e-14)


def finite_delta(first, second, runs, epsilon):
    """Of `runs` independent draws from one of two mass functions, in the worse direction."""
    outcomes = [list(draws) for draws in itertools.product(range(len(first)), repeat=runs)]
    p, q = (np.asarray(masses)[outcomes].prod(axis=1) for masses in (first, second))
    return max(np.maximum(a - math.exp(epsilon) * b, 0).sum() for a, b in ((p, q), (q, p)))


def discrete_laplace_masses(decay, centre, reach):
    """The masses from -reach to reach, with each tail folded into its end."""
    masses = math.tanh(decay / 2) * np.exp(-decay * np.abs(np.arange(-reach, reach + 1) - centre))
    masses[[0, -1]] /= -math.expm1(-decay)
    return masses
