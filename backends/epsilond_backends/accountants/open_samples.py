"""When a sample cannot be counted on to stay secret."""

from types import UnionType

from epsilond import events
from epsilond.events import Adjacency


def may_be_shown(sample: events.PoissonSampled, adjacency: Adjacency) -> bool:
    """Whether a release on the sample may show who is in it.

    A guarantee under replace-one says nothing of the number of records. Even a (0, 0) one allows
    publishing the sample's size, and then sampling protects none of the other releases on it.
    A sample of fixed size takes the size of its population as public too.
    """
    guarantees = events.EpsilonDelta | events.Zcdp | events.RandomizedResponse
    return (
        adjacency == Adjacency.REPLACE_ONE
        and 0 < sample.sampling_probability < 1
        and _runs(sample, guarantees | events.SampledWithoutReplacement)
    )


def names_its_members(sample: events.SampledWithoutReplacement) -> bool:
    """Randomized responses usually go out under each record's name, which shows who was taken."""
    is_partial = 0 < sample.sample_size < sample.population_size
    return is_partial and _runs(sample, events.RandomizedResponse)


def _runs(event: events.Event, kinds: type | UnionType) -> bool:
    return any(runs and isinstance(node, kinds) for node, _, runs in events.walk(event))
