"""When a sample cannot be counted on to stay secret."""

from types import UnionType

from epsilond import events
from epsilond.events import Adjacency

# What is known to keep a sample secret. Any other kind of event is taken to show it.
_KEEPS_ITS_SIZE_SECRET = (
    events.Gaussian
    | events.Laplace
    | events.DiscreteLaplace
    | events.MixtureOfGaussians
    | events.PoissonSampled
    | events.Repeated
    | events.Composed
)
_NAMES_NOBODY = (
    _KEEPS_ITS_SIZE_SECRET | events.EpsilonDelta | events.Zcdp | events.SampledWithoutReplacement
)


def may_be_shown(sample: events.PoissonSampled, adjacency: Adjacency) -> bool:
    """Whether a release on the sample may show who is in it.

    A guarantee under replace-one says nothing of the number of records. Even a (0, 0) one allows
    publishing the sample's size, and then sampling protects none of the other releases on it.
    A sample of fixed size takes the size of its population as public too.
    """
    return (
        adjacency != Adjacency.ADD_OR_REMOVE_ONE
        and 0 < sample.sampling_probability < 1
        and not _runs_only(sample, _KEEPS_ITS_SIZE_SECRET)
    )


def names_its_members(sample: events.SampledWithoutReplacement) -> bool:
    """Randomized responses usually go out under each record's name, which shows who was taken."""
    is_partial = 0 < sample.sample_size < sample.population_size
    return is_partial and not _runs_only(sample, _NAMES_NOBODY)


def _runs_only(event: events.Event, kinds: UnionType) -> bool:
    return all(isinstance(node, kinds) for node, _, runs in events.walk(event) if runs)
