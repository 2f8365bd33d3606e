"""The bounds hold for any cells and any contour, where each kind of error is made to dominate."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from epsilond_backends.accountants.tight import chernoff, pairs, steps
from epsilond_backends.accountants.tight.atoms import Atoms, dominated, dominating
from epsilond_backends.accountants.tight.composition import Composition
from epsilond_backends.accountants.tight.inversion import Contour, Inversion
from epsilond_backends.accountants.tight.spectrum import spectrum
from tests.support import loss_oracles as exact
from tests.support.loss_oracles import mp


@pytest.fixture(autouse=True)
def _infinities_are_ordinary():
    with np.errstate(all="ignore"):
        yield


def bracket(composition, cut, contour, epsilon):
    bounds = []
    for stand_in in (dominated, dominating):
        atoms = stand_in(composition, cut)
        moments = chernoff.search(
            atoms, lambda tilts, _: np.abs(np.log(tilts / contour.tilt)), None
        )
        bounds.append(mp.exp(Inversion(atoms, moments, contour).log_delta(epsilon)))
    return bounds


@pytest.mark.parametrize("sharpness", [1, 0.5])
def test_short_periods_few_frequencies_and_much_smoothing_only_widen_the_bracket(sharpness):
    pair = pairs.pair_of(steps.Step(steps.Guarantee(0.5, Fraction(0))))
    composition = Composition.sketched({pair: 12}, (0, 0), -30)
    outcomes = exact.repeated_outcomes(exact.guarantee_outcomes(0.5, 0), 12)
    truths = {epsilon: exact.composed_delta(outcomes, epsilon) for epsilon in (0, 3, 4.7)}
    informative = 0
    for tilt, period, smoothing, count in itertools.product(
        [0.3, 2], [2, 7, 60], [1e-3, 0.5], [8, 2000]
    ):
        contour = Contour(tilt, period, smoothing, sharpness, count)
        for epsilon, truth in truths.items():
            lower, upper = bracket(composition, math.inf, contour, epsilon)
            assert lower <= truth <= upper
            informative += lower > 0.4 * truth
    assert informative >= 6


@pytest.mark.parametrize("log_tail", [-1, -5, -30])
@pytest.mark.parametrize("cut", [0.05, 1, math.inf])
def test_coarse_cells_and_early_cuts_only_widen_the_bracket_in_each_direction(log_tail, cut):
    pair = pairs.pair_of(steps.Step(steps.Gaussians((2.0,)), Fraction(1, 2)))
    removing = Composition.sketched({pair: 1}, (0, 0), log_tail)
    curves = exact.sampled_curves(exact.gaussian_curve(2), 0.5)
    contour = Contour(tilt=1, period=40, smoothing=1e-4, sharpness=1, count=4000)
    for composition, curve in zip((removing, removing.swapped()), curves, strict=True):
        for epsilon in (0, 0.5, 4):
            lower, upper = bracket(composition, cut, contour, epsilon)
            assert lower <= curve(epsilon) <= upper
            assert epsilon or lower > curve(epsilon) / 2


@pytest.mark.parametrize("is_upper", [True, False])
@pytest.mark.parametrize(("runs", "scale"), [(1, 1), (10**4, 1e-2), (10**12, 1e-6)])
def test_the_spectrum_is_within_its_stated_round_off(is_upper, runs, scale):
    rng = np.random.default_rng(runs)
    losses, log_masses = scale * rng.normal(size=20), np.log(rng.dirichlet(np.ones(20)))
    sizes, counts = np.array([20]), np.array([float(runs)])
    atoms = Atoms(is_upper, losses, log_masses, sizes, counts, 0, -math.inf, -math.inf)
    tilt, spacing = 3.0, 2**-4
    found = spectrum(atoms, tilt, spacing, 5000)

    def log_moment(frequency):
        point = mp.mpc(tilt, frequency)
        terms = zip(log_masses, losses, strict=True)
        return runs * mp.log(mp.fsum(mp.exp(mass + point * loss) for mass, loss in terms))

    # The scale and the centre are rounded to the atoms' side.
    excess = found.log_scale + mp.mpf(found.centre) * tilt - log_moment(0).real
    assert 0 < (excess if is_upper else -excess) < 1e-13 * runs
    for index in (1, 2, 7, 33, 64, 65, 1000, 4999):
        size = mp.exp((log_moment(index * spacing) - log_moment(0)).real)
        assert abs(found.sizes[index] - size) <= found.errors[index] < 1e-6
