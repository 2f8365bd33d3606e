"""How large one request may be."""

from dataclasses import dataclass

from epsilond.events import MAX_GROUP_SIZE
from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting


@dataclass(frozen=True, kw_only=True)
class Limits(Group):
    max_message_bytes: int = setting(
        checks.MAX_MESSAGE_BYTES, "The size of one message.", checks.integer(1024, 2**31 - 1)
    )
    max_values: int = setting(4_000_000, "Values in one noise call.", checks.positive_integer)
    # Past 2^28 rows, an exact sum could overflow.
    max_rows: int = setting(20_000_000, "Rows in one aggregation.", checks.integer(1, 2**28))
    max_text_bytes: int = setting(
        2**32,
        "Memory for the distinct text ids and keys of one aggregation.",
        checks.positive_integer,
    )
    max_quantiles: int = setting(
        100_000, "Groups times percentiles in one aggregation.", checks.positive_integer
    )
    # Each level is two messages, and protobuf parses no more than a hundred.
    max_event_depth: int = setting(32, "Levels in an event.", checks.integer(1, 48))
    max_event_nodes: int = setting(10_000, "Nodes in an event.", checks.positive_integer)
    max_repeats: int = setting(
        10**12, "Times that any part of an event runs.", checks.positive_integer
    )
    max_group_size: int = setting(
        1024, "Examples of one user, in accounting.", checks.integer(1, MAX_GROUP_SIZE)
    )
