"""A histogram's intervals hold among the keys that are released."""

import numpy as np
import pytest

from epsilond import DiscreteGaussian, DiscreteLaplace, Gaussian, Laplace
from tests.support.statistics import assert_rate_at_most
from tests.support.tables import misses

SENSITIVITY = {"l0_sensitivity": 1, "linf_sensitivity": 1}
KEYS = [str(key) for key in range(40_000)]


@pytest.mark.parametrize(
    ("mechanism", "integer"),
    [
        (Laplace(epsilon=0.5, **SENSITIVITY), False),
        (Laplace(epsilon=0.5, **SENSITIVITY), True),
        (DiscreteLaplace(epsilon=0.5, **SENSITIVITY), True),
        (Gaussian(rho=0.05, **SENSITIVITY), False),
        (DiscreteGaussian(rho=0.05, **SENSITIVITY), True),
    ],
    ids=lambda case: getattr(case, "backend", case),
)
def test_totals_under_and_at_the_threshold_are_covered(dp, mechanism, integer):
    options = {"threshold_delta": 0.01, "integer": integer}
    threshold = dp.noise.threshold(mechanism, **options)
    for total, keys in ((1, KEYS), (threshold - 1, KEYS[:5000]), (threshold + 1, KEYS[:5000])):
        shown = dp.noise.release_histogram(keys, np.full(len(keys), total), mechanism, **options)
        assert len(shown.keys) > 100
        assert shown.lower.dtype == shown.values.dtype
        assert_rate_at_most(misses(shown, total), len(shown.keys), 0.05)
