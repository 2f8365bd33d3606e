"""The discrete Gaussian by plain enumeration, to judge its sampler and its calibration by."""

import math

import numpy as np


def masses(sigma, reach):
    """The integers from -reach to reach, and their masses."""
    support = np.arange(-reach, reach + 1)
    weights = np.exp(-0.5 * (support / float(sigma)) ** 2)
    return support, weights / weights.sum()


def exact_delta(sigma, shifts, epsilon):
    """Of independent noise on positions that one person moves by the whole `shifts`.

    The privacy loss depends on the noise only through the sum of shift·z.
    """
    _, single = masses(sigma, math.ceil(14 * sigma) + 2)
    total = np.ones(1)
    for shift in shifts:
        spread = np.zeros((len(single) - 1) * shift + 1)
        spread[::shift] = single
        total = np.convolve(total, spread)
    sums = np.arange(len(total)) - len(total) // 2
    losses = (sum(shift**2 for shift in shifts) / 2 + sums) / float(sigma) ** 2
    return float(total @ -np.expm1(np.minimum(epsilon - losses, 0)))
