"""Which keys may be published: the rule for a `KeySelection`."""

import functools

from epsilond.values.selection import KeySelection, KeyStrategy
from epsilond_backends.selection.interface import KeyRule
from epsilond_backends.selection.thresholding import GaussianThresholding, LaplaceThresholding
from epsilond_backends.selection.truncated_geometric import TruncatedGeometric

_RULES = {
    rule.strategy: rule for rule in (TruncatedGeometric, LaplaceThresholding, GaussianThresholding)
}


@functools.lru_cache(maxsize=256)
def key_rule(selection: KeySelection) -> KeyRule:
    """`auto` is settled here, from the parameters alone."""
    if selection.strategy is not KeyStrategy.AUTO:
        return _RULES[selection.strategy](selection)
    if selection.rho is not None:
        return GaussianThresholding(selection)
    if selection.l0_sensitivity == 1:
        return TruncatedGeometric(selection)
    # Laplace thresholding is left out: key by key, the truncated geometric is all but its equal.
    rules = (TruncatedGeometric(selection), GaussianThresholding(selection))
    return min(rules, key=lambda rule: rule.count_for(0.5))
