"""When a Poisson sample cannot be counted on to stay secret."""

from epsilond import events
from epsilond.events import Adjacency


def may_be_shown(sample: events.PoissonSampled, adjacency: Adjacency) -> bool:
    """Whether a release on the sample may show who is in it.

    A guarantee under replace-one says nothing of the number of records. Even a (0, 0) one allows
    publishing the sample's size, and then sampling protects none of the other releases on it.
    """
    guarantees = events.EpsilonDelta | events.Zcdp | events.RandomizedResponse
    return (
        adjacency == Adjacency.REPLACE_ONE
        and 0 < sample.sampling_probability < 1
        and any(runs and isinstance(node, guarantees) for node, _, runs in events.walk(sample))
    )
