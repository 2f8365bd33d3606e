"""A stand-in for the kinds of event that later releases will add."""

from dataclasses import dataclass


@dataclass(frozen=True)
class UnforeseenEvent:
    """`epsilond check` offers it to an accountant, which must refuse it. No request can hold it.

    `events.walk` yields it, as it will each new kind. Otherwise an accountant that walks a tree
    for the kinds that it cannot price would pass the check today, and misprice those kinds later.
    """
