"""Figures from TensorFlow Privacy, from publications and from other libraries' bug reports."""

import math

import pytest

from epsilond import errors, events
from epsilond.values.dp_sgd import LEGACY_ORDERS
from tests.support.needs import reference, reference_cases
from tests.support.pitfalls import RUN, SCHEDULE, answer_to, pick

TOLERANCE = {"rdp": 1e-9, "pld": 1e-4}


def cases(name, *ops):
    """One test for each row, of every op if none is named."""
    rows = [row for row in reference(name)["cases"] if not ops or row["op"] in ops]
    assert rows
    ids = [row.get("id", row.get("op", name)) for row in rows]
    return pytest.mark.parametrize("case", rows, ids=ids)


def statement_of(dp, case, rate, **more):
    schedule = {"number_of_examples": round(1 / rate), "batch_size": 1} if rate else {}
    names = ("noise_multiplier", "delta", "used_microbatching", "max_examples_per_user")
    inputs = pick(case, *SCHEDULE, *names, "accountant")
    return dp.accounting.dp_sgd_statement(**inputs | schedule | more)


def close(case, name):
    return pytest.approx(case[name], rel=TOLERANCE[case.get("accountant", "rdp")])


def test_the_legacy_orders_are_tensorflow_privacys():
    assert list(LEGACY_ORDERS) == reference("dpsgd")["legacy_orders"]


@cases("dpsgd", "legacy_epsilon")
def test_the_legacy_figure(dp, case):
    found = dp.accounting.legacy_dp_sgd_epsilon(
        **pick(case, *SCHEDULE, "noise_multiplier", "delta")
    )
    assert (found.epsilon, found.order) == (close(case, "rerun_epsilon"), case["rerun_order"])


@cases("dpsgd", "example_epsilon", "user_epsilon")
def test_example_epsilons_and_refusals(dp, case):
    if case.get("rejected"):
        with pytest.raises(errors.InvalidArgument):
            statement_of(dp, case, 0.01)
        return
    example = statement_of(dp, case, case["sampling_probability"] or 0.01).example
    found = example.poisson_epsilon if case["sampling_probability"] else example.unsampled_epsilon
    assert found == close(case, "rerun_epsilon")


@cases("dpsgd", "user_equals_example")
def test_a_user_with_one_example_is_that_example(dp, case):
    statement = statement_of(dp, case, 1)
    assert statement.user == statement.example
    assert statement.user.unsampled_epsilon == close(case, "rerun_epsilon")


@cases("dpsgd", "group_consistency")
def test_group_privacy_finds_the_example_delta_again(dp, case):
    rate = case["sampling_probability"]
    example = statement_of(dp, case, rate, delta=case["example_delta"]).example
    user = statement_of(dp, case, rate, delta=case["rerun_user_delta"]).user
    assert example.poisson_epsilon == close(case, "rerun_example_epsilon")
    assert user.poisson_epsilon == close(case, "rerun_epsilon")


@cases("dpsgd", "statement")
def test_statements(dp, case):
    statement = statement_of(dp, case, None)
    assert (statement.user is None) == (case["max_examples_per_user"] is None)
    for unit in ("example", "user"):
        if found := getattr(statement, unit):
            assert found.poisson_epsilon == close(case, f"rerun_{unit}_epsilon_poisson")
            assert found.unsampled_epsilon == close(case, f"rerun_{unit}_epsilon_no_sampling")


@cases("published", "dpsgd")
def test_published_runs_and_auto_is_never_above_them(dp, case):
    def epsilon(**how):
        run = events.dp_sgd(**pick(case, *RUN))
        return dp.accounting.epsilon(run, delta=case["delta"], **how).epsilon

    for name, tolerance in TOLERANCE.items():
        assert epsilon(accountant=name) == pytest.approx(case[f"{name}_epsilon"], rel=tolerance)
        assert epsilon() <= 1.001 * epsilon(accountant=name)
    if "orders" in case:
        found = epsilon(accountant="rdp", orders=case["orders"])
        assert found == close(case, "rdp_epsilon_at_orders")


@cases("published", "zcdp")
def test_published_zcdp_releases(dp, case):
    event = events.Zcdp(case["rho"])
    found = dp.accounting.epsilon(event, delta=case["delta"])
    assert (found.epsilon, found.accountant) == (close(case, "rdp_epsilon"), "rdp")
    with pytest.raises(errors.Unsupported):
        dp.accounting.epsilon(event, delta=case["delta"], accountant="pld")


@cases("accounting")
def test_the_default_accountant_brackets_the_true_epsilon_closely(dp, case):
    run = events.dp_sgd(**pick(case, *RUN, "group_size"))
    found = dp.accounting.epsilon(run, delta=case["delta"])
    truth, doubt = case["epsilon"], case["epsilon"] * case["reference_error"]
    assert found.accountant == "tight"
    assert found.lower_bound <= truth - doubt
    assert truth + doubt <= found.epsilon <= 1.001 * truth


@cases("accounting_pitfalls")
def test_pitfalls_hold_with_the_default_accountant(dp, case):
    if case.get("rejected"):
        with pytest.raises(errors.InvalidArgument):
            answer_to(dp, case)
    elif case["op"] == "steps":
        assert answer_to(dp, case) == case["steps"]
    else:
        assert case.get("at_least", 0) <= answer_to(dp, case) <= case["at_most"]


def test_rdp_itself_survives_the_order_near_one(dp):
    (case,) = reference_cases("accounting_pitfalls", op="epsilon_at_orders")
    run = events.dp_sgd(**pick(case, *RUN))
    found = dp.accounting.epsilon(run, accountant="rdp", **pick(case, "delta", "orders"))
    assert case["at_least"] <= found.epsilon < math.inf
