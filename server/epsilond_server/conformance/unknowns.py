"""Events and an adjacency that no accountant knows, as a later release will bring."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, cast

from epsilond import events
from epsilond.events import Adjacency, Event
from epsilond.values.unforeseen import UnforeseenEvent


class _LaterAdjacency(StrEnum):
    UNFORESEEN = "unforeseen"


UNKNOWN_ADJACENCY = cast(Adjacency, _LaterAdjacency.UNFORESEEN)


@dataclass(frozen=True)
class _UnforeseenWrapper:
    """Its field has the name that those of `Repeated` and the samples have."""

    event: Event


def unknown_events(known: Event) -> Iterator[tuple[str, Event]]:
    """Trees that each hold one unknown event, with words for where. `known` fills the rest."""
    places: dict[str, Event] = {
        "repeated": events.Repeated(known, 3),
        "repeated 0 times": events.Repeated(known, 0),
        **{
            f"sampled at rate {rate}": events.PoissonSampled(known, sampling_probability=rate)
            for rate in (0, 0.5, 1)
        },
        **{
            f"on a sample of {size} from 2": events.SampledWithoutReplacement(
                known, population_size=2, sample_size=size
            )
            for size in (0, 1, 2)
        },
    }
    for what, unknown in (
        ("an unknown event", UnforeseenEvent()),
        ("an unknown event around a known one", _UnforeseenWrapper(known)),
    ):
        yield what, cast(Event, unknown)
        composed = _with(events.Composed([known]), events=(known, unknown, known))
        yield f"{what}, composed", composed
        for where, wrapper in places.items():
            yield f"{what}, {where}", _with(wrapper, event=unknown)
            yield f"{what}, composed and {where}", _with(wrapper, event=composed)


def _with(wrapper: Event, **fields: Any) -> Event:
    """A copy with these fields, which its constructor would refuse."""
    copy = object.__new__(type(wrapper))
    vars(copy).update(vars(wrapper), **fields)
    return copy
