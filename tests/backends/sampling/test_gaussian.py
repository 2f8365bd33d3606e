from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from epsilond_backends.sampling import exponential, gaussian
from tests.support.discrete_gaussians import masses
from tests.support.statistics import assert_mass_function


@pytest.mark.parametrize("sigma", [0.25, 0.66, 1, 3.3, 40])
def test_small_scales_match_the_exact_mass_function(sigma):
    assert_mass_function(gaussian.discrete(Fraction(sigma), 1_000_000), *masses(sigma, 500))


@pytest.mark.parametrize(("bits", "count"), [(40, 1_000_000), (59, 50_000), (300, 50_000)])
def test_large_scales_are_normal_and_even_in_their_low_bits(bits, count):
    sigma = Fraction(4, 3) * 2**bits
    draws = gaussian.discrete(sigma, count)
    cells = np.arange(-50, 50)
    expected = stats.norm.cdf((cells + 1) / 8) - stats.norm.cdf(cells / 8)
    assert_mass_function(np.floor(draws.astype(float) / float(sigma) * 8), cells, expected)
    assert_mass_function(draws % 8, range(8), [1 / 8] * 8)


def test_the_exact_path_alone_gives_the_same_distribution(monkeypatch):
    monkeypatch.setattr(exponential, "_MARGIN", np.inf)
    assert_mass_function(gaussian.discrete(Fraction(3, 2), 5000), *masses(1.5, 30))


@pytest.mark.parametrize("sigma", [Fraction(1, 3), Fraction(2**42, 3), Fraction(2**200, 3)])
def test_estimates_are_as_close_as_the_coins_need(monkeypatch, sigma):
    errors = []

    def coins(estimates, exact):
        errors.extend(abs(x - exact(i)) / max(1, exact(i)) for i, x in enumerate(estimates))
        return np.ones(len(estimates), bool)

    monkeypatch.setattr(exponential, "coins", coins)
    gaussian.discrete(sigma, 300)
    assert max(errors) < 2**-40


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_the_least_sigma_gives_as_many_zeros_as_asked(count):
    assert gaussian.discrete(Fraction(1, 2**900), count).tolist() == [0] * count
