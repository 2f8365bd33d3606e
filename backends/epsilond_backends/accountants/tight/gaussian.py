"""The delta curve of Gaussian noise in closed form (Balle and Wang, 2018)."""

import math

from scipy import special

from epsilond_backends.accountants.tight.rounding import SLACK

_ROOT_HALF = math.sqrt(0.5)


def log_delta(shift: float, epsilon: float, side: int) -> float:
    """Bound log(Φ(-z) - exp(epsilon)·Φ(-z - shift)) from `side`, for z = epsilon/shift - shift/2.

    The curve falls as z grows, so rounding z is safe. With erfcx, exp(epsilon) cancels out.
    """
    ratio = min(epsilon / shift, 1e150)
    z = ratio - shift / 2 - side * SLACK * (ratio + shift)
    if z > 1e100:
        return -1e199 if side > 0 else -math.inf
    second = float(special.erfcx((z + shift) * _ROOT_HALF)) / 2 * (1 - 2 * side * SLACK)
    exponent = -z * z / 2
    if z > 0:
        first = float(special.erfcx(z * _ROOT_HALF)) / 2
    else:
        first = float(special.ndtr(-z))
        second *= math.exp(exponent * (1 + side * SLACK))
        exponent = 0.0
    gap = first * (1 + 2 * side * SLACK) - second
    if gap <= 0:
        return -math.inf
    bound = (exponent + math.log(gap)) * (1 - side * SLACK) + side * SLACK
    # Where the two terms cancel, the total variation distance is the better bound.
    return min(bound, math.log(0.4 * shift)) if side > 0 else bound
