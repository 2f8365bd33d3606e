import math

import numpy as np
import pytest
from scipy import stats

from epsilond import DiscreteLaplace, errors, events
from tests.support.statistics import assert_mass_function, assert_rate


@pytest.mark.parametrize(("epsilon", "l0", "linf"), [(4, 1, 1), (1, 1, 0.2), (1, 3, 1.5)])
def test_the_noise_and_every_figure_are_those_of_the_two_sided_geometric(dp, epsilon, l0, linf):
    mechanism = DiscreteLaplace(epsilon=epsilon, l0_sensitivity=l0, linf_sensitivity=linf)
    decay = epsilon / (l0 * math.ceil(linf))
    oracle, support, count = stats.dlaplace(decay), np.arange(-200, 201), 400_000
    noised = dp.noise.add_ints(np.full(count, 2**62), mechanism).values
    assert_mass_function(noised - 2**62, support, oracle.pmf(support))

    described = dp.noise.describe(mechanism)
    assert (described.variance, described.granularity) == (pytest.approx(oracle.var()), 1)
    assert isinstance(described.event.event, events.DiscreteLaplace)
    assert described.event.event.noise_parameter == pytest.approx(decay)

    ends = dp.noise.confidence_intervals(noised, mechanism, alpha=0.05, integer=True)
    radius = ends.upper[0] - noised[0]
    assert radius == oracle.isf(0.025)
    assert_rate(((ends.lower > 2**62) | (ends.upper < 2**62)).sum(), count, 2 * oracle.sf(radius))

    threshold = dp.noise.threshold(mechanism, threshold_delta=1e-6, integer=True)
    assert threshold == math.floor(linf) + oracle.isf(1e-6 / l0) + 1


def test_doubles_are_refused(dp):
    with pytest.raises(errors.Unsupported, match="integers only"):
        dp.noise.add_floats([1.0], DiscreteLaplace(epsilon=1, l0_sensitivity=1, linf_sensitivity=1))
