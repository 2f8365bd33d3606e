"""Seeded DP-SGD runs from the whole range of practice, against independent bounds."""

import contextlib
import random

import pytest
from prv_accountant.dpsgd import DPSGDAccountant

from epsilond import errors, events
from epsilond_backends.accountants.interface import Question
from epsilond_backends.accountants.tight import TightAccountant
from tests.support import loss_oracles as exact


def event_of(noise, rate, steps, group_size=1):
    return events.dp_sgd(
        noise_multiplier=noise, sampling_probability=rate, steps=steps, group_size=group_size
    )


def bracket(run, delta):
    return TightAccountant().epsilon(Question(event=event_of(*run)), delta)


def drawn(seed):
    """A run and a delta. Each range is even in the logarithm, and its ends come up often."""
    draws = random.Random(seed)

    def size(least, most):
        return draws.choices([least, most, least * (most / least) ** draws.random()], [1, 1, 8])[0]

    group_size = draws.choice([1, round(size(1, 64))])
    return (size(0.3, 100), size(1e-6, 1), round(size(1, 1e7)), group_size), size(1e-20, 1e-2)


@pytest.mark.parametrize("seed", range(60))
def test_it_is_tight_and_no_attack_beats_it(seed):
    run, delta = drawn(seed)
    found = bracket(run, delta)
    assert 0 <= found.lower <= found.upper <= 1.001 * found.lower
    assert exact.attack_delta(*run, found.upper) <= delta


@pytest.mark.parametrize("run", [(0.5, 0.01, 1, 1), (0.3, 1e-6, 1000, 1), (50, 0.9, 100, 4)])
def test_the_attacks_come_close_enough_to_catch_an_understatement(run):
    assert exact.attack_delta(*run, 0.95 * bracket(run, 1e-9).upper) > 1e-9


@pytest.mark.parametrize("seed", range(60, 85))
def test_less_noise_more_steps_and_a_smaller_delta_never_cost_less(seed):
    (noise, rate, steps, size), delta = drawn(seed)
    base = bracket((noise, rate, steps, size), delta)
    change = 1 + 10 ** random.Random(-seed).uniform(-5, 0)
    for dearer in (
        bracket((noise / change, rate, steps, size), delta),
        bracket((noise, rate, int(steps * change) + 1, size), delta),
        bracket((noise, rate, steps, size), delta / change),
    ):
        assert base.lower <= dearer.upper
        assert base.upper <= 1.001 * dearer.upper


@pytest.mark.parametrize(
    ("run", "delta"),
    [
        ((1.1, 256 / 60_000, 14_063, 1), 1e-5),
        ((1.1, 256 / 60_000, 14_063, 1), 1e-12),
        ((0.6, 0.01, 10_000, 1), 1e-6),
        ((2, 1e-5, 10**7, 1), 1e-9),
        ((4, 0.01, 10_000, 1), 1e-20),
        ((100, 1e-6, 10**7, 64), 1e-15),
        ((2, 0.01, 2000, 8), 1e-6),
    ],
)
def test_long_runs_bracket_the_delta_that_quadrature_finds(run, delta):
    found = bracket(run, delta)
    truth = exact.long_run_delta(*run, found.upper)
    assert truth <= delta <= exact.long_run_delta(*run, found.lower)
    assert found.upper <= 1.001 * found.lower
    back = TightAccountant().delta(Question(event=event_of(*run)), found.upper)
    assert back.lower <= truth <= back.upper <= 1.001 * back.lower


@pytest.mark.parametrize("seed", range(6))
def test_it_overlaps_prv_accountants_bracket(seed):
    # Past these ranges prv-accountant refuses, or needs minutes and gigabytes.
    draws = random.Random(seed)
    run = noise, rate, steps = (
        draws.uniform(0.7, 3),
        10 ** draws.uniform(-3, -1),
        round(10 ** draws.uniform(0, 2.7)),
    )
    delta = 10 ** draws.uniform(-9, -4)
    found = bracket(run, delta)
    peer = DPSGDAccountant(noise, rate, steps, max(found.upper / 50, 0.01), delta / 1000)
    lower, _, upper = peer.compute_epsilon(delta, steps)
    assert 0 < lower <= found.upper
    assert found.lower <= upper


@pytest.mark.parametrize(
    ("accountant", "seeds"), [("rdp", range(100, 130)), ("pld", range(100, 106))]
)
@pytest.mark.system
def test_auto_is_never_much_above_another_accountant(dp, accountant, seeds):
    answered = 0
    for seed in seeds:
        run, delta = drawn(seed)
        event = event_of(*run[:3])
        auto = dp.accounting.epsilon(event, delta=delta)
        with contextlib.suppress(errors.LimitExceeded):
            other = dp.accounting.epsilon(event, delta=delta, accountant=accountant).epsilon
            assert auto.lower_bound <= other
            assert auto.epsilon <= 1.001 * other
            answered += 1
    assert answered >= len(seeds) / 2
