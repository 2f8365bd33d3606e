"""A bound whose best Rényi order is the least or greatest one tried says so, wherever it goes."""

import pytest

from epsilond import events

# At delta 1e-5 its best order is near 10, and so it is at epsilon 2.2.
GAUSSIAN = events.Gaussian(2)
RDP = {"accountant": "rdp"}
FAINT_NOISE = {"noise_multiplier": 0.1, "sampling_probability": 256 / 60_000, "steps": 14_063}


def test_little_noise_is_best_at_the_first_usual_order(dp):
    found = dp.accounting.epsilon(events.dp_sgd(**FAINT_NOISE), delta=1e-5, **RDP)
    assert (found.order, found.order_at_edge) == (1.1, True)
    lower = dp.accounting.epsilon(events.Gaussian(0.01), delta=1e-5, orders=[1.02, 1.05, 2], **RDP)
    usual = dp.accounting.epsilon(events.Gaussian(0.01), delta=1e-5, **RDP)
    assert lower.epsilon < usual.epsilon
    assert (lower.order_at_edge, usual.order_at_edge) == (False, True)


@pytest.mark.parametrize(
    ("orders", "best", "is_at_edge"),
    [
        ([2, 3, 4], 4, True),
        ([20, 30, 40], 20, True),
        ([3, 4, 2], 4, True),
        ([30, 20, 40], 20, True),
        ([10], 10, True),
        ([2, 10, 40], 10, False),
        ([10, 2, 40], 10, False),
        ([2, 40, 10], 10, False),
    ],
)
def test_given_orders_have_two_edges_however_they_are_sorted(dp, orders, best, is_at_edge):
    for found in (
        dp.accounting.epsilon(GAUSSIAN, delta=1e-5, orders=orders, **RDP),
        dp.accounting.delta(GAUSSIAN, epsilon=2.2, orders=orders, **RDP),
    ):
        assert (found.order, found.order_at_edge) == (best, is_at_edge)


@pytest.mark.parametrize("noise", [2, 250, 5000])
def test_the_end_of_the_usual_list_is_no_edge_once_higher_orders_were_tried(dp, noise):
    found = dp.accounting.epsilon(events.Gaussian(noise), delta=1e-8, **RDP)
    assert found.order is not None
    assert not found.order_at_edge


def test_the_edge_is_where_the_search_for_higher_orders_gave_up(dp):
    run = events.dp_sgd(noise_multiplier=1e4, sampling_probability=0.01, steps=1)
    found = dp.accounting.epsilon(run, delta=1e-12, **RDP)
    assert found.order > 1024
    assert found.order_at_edge


def test_a_bound_that_no_order_could_lower_is_not_flagged(dp):
    for event, delta in ((events.Gaussian(1e6), 0.5), (events.Gaussian(0), 1e-5)):
        assert not dp.accounting.epsilon(event, delta=delta, orders=[2], **RDP).order_at_edge


def test_auto_has_the_flag_of_the_accountant_that_won(dp):
    by_rdp = dp.accounting.epsilon(events.Zcdp(1e4), delta=1e-5)
    by_tight = dp.accounting.epsilon(events.Gaussian(0.01), delta=1e-5)
    assert (by_rdp.accountant, by_rdp.order_at_edge) == ("rdp", True)
    assert (by_tight.accountant, by_tight.order_at_edge) == ("tight", False)


def test_each_curve_flags_its_own_points(dp):
    how = {"orders": [2, 5, 10], **RDP}
    by_delta = dp.accounting.privacy_curve(GAUSSIAN, deltas=[1e-9, 0.01], **how)
    attack = dp.accounting.attack_curve(GAUSSIAN, false_positive_rates=[1e-9, 0.01], **how)
    by_steps = dp.accounting.training_curve(
        noise_multiplier=1,
        sampling_probability=1,
        steps=10**5,
        checkpoints=[10**5, 1],
        delta=1e-5,
        **RDP,
    )
    for curve in (by_delta, attack, by_steps):
        assert [point.order_at_edge for point in curve.points] == [True, False]


@pytest.mark.parametrize(("epsilon", "is_at_edge"), [(1e5, True), (3, False)])
def test_a_calibration_carries_it(dp, epsilon, is_at_edge):
    found = dp.accounting.calibrate_noise(
        epsilon=epsilon, delta=1e-5, sampling_probability=1, steps=1, **RDP
    )
    assert found.order_at_edge is is_at_edge


@pytest.mark.parametrize(
    ("noise", "epochs", "poisson", "unsampled"),
    [(0.1, 60, True, True), (0.1, 1, True, False), (2, 10**5, False, True), (2, 60, False, False)],
)
def test_the_statement_marks_each_figure(dp, noise, epochs, poisson, unsampled):
    found = dp.accounting.dp_sgd_statement(
        number_of_examples=60_000,
        batch_size=256,
        num_epochs=epochs,
        noise_multiplier=noise,
        delta=1e-5,
        used_microbatching=False,
    )
    example = found.example
    assert (example.unsampled_order_at_edge, example.poisson_order_at_edge) == (unsampled, poisson)
    rows = [line for line in found.text.splitlines() if "  epsilon " in line]
    assert [row.endswith("*") for row in rows] == [unsampled, poisson]
    assert ("* The best Rényi order" in found.text) is (poisson or unsampled)
