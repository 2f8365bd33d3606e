import sys

import numpy as np
import pytest

from epsilond import KeySelection, KeyStrategy
from epsilond_backends.selection.keys import key_rule
from tests.support.statistics import assert_rate

INT64_MAX = 2**63 - 1
RULES = ["truncated_geometric", "laplace", "gaussian"]


def rule_for(**changes):
    return key_rule(KeySelection(**{"epsilon": 1, "delta": 1e-6, "l0_sensitivity": 1} | changes))


@pytest.mark.parametrize("l0", [1, 2, 3, 4, 100])
def test_auto_needs_no_more_people_than_any_rule(l0):
    needed = [rule_for(l0_sensitivity=l0, strategy=name).count_for(0.5) for name in RULES]
    auto = rule_for(l0_sensitivity=l0)
    assert auto.count_for(0.5) == min(needed)
    assert auto.strategy is (KeyStrategy.GAUSSIAN if l0 > 3 else KeyStrategy.TRUNCATED_GEOMETRIC)


@pytest.mark.parametrize("strategy", RULES)
def test_a_minimum_count_shifts_the_rule(strategy):
    plain, shifted = (rule_for(delta=0.4, strategy=strategy, min_count=least) for least in (1, 10))
    assert shifted.count_for(0.9) == plain.count_for(0.9) + 9
    kept = shifted.keep(np.tile([0, 9, 10], 20_000)).reshape(-1, 3).sum(axis=0)
    assert kept[0] == kept[1] == shifted.keep_probability(9) == 0
    assert_rate(kept[2], 20_000, plain.keep_probability(1))


@pytest.mark.parametrize("strategy", RULES)
@pytest.mark.parametrize("epsilon", [2**-50, sys.float_info.max])
@pytest.mark.parametrize("delta", [1e-320, 1 - 2**-53])
@pytest.mark.parametrize("l0", [1, INT64_MAX])
def test_extreme_parameters_keep_keys_at_their_stated_rate(strategy, epsilon, delta, l0):
    rule = rule_for(epsilon=epsilon, delta=delta, l0_sensitivity=l0, strategy=strategy)
    assert rule.keep(np.zeros(0, np.int64)).size == 0
    for count in (1, INT64_MAX):
        assert_rate(rule.keep(np.full(200, count)).sum(), 200, rule.keep_probability(count))
