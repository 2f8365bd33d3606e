"""How a setting is declared: once, as a dataclass field, from which its flag and variable come."""

import dataclasses
from typing import Any, TypeVar

from epsilond.errors import LimitExceeded
from epsilond.values import checks

T = TypeVar("T")


def setting(
    default: T, help: str, rule: checks.Rule[object] | None = None, *, metavar: str | None = None
) -> T:
    """A field of type int, float, bool, str, Path or tuple[str, ...], or one of them or None."""
    metadata = {"help": help, "rule": rule, "metavar": metavar}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Group:
    """Settings that belong together. A field `max_values` is --max-values, EPSILOND_MAX_VALUES."""

    def __post_init__(self) -> None:
        rules = {field.name: field.metadata["rule"] for field in dataclasses.fields(self)}
        checks.apply(self, **{name: checks.optional(rule) for name, rule in rules.items() if rule})

    def enforce(self, limit: str, amount: int, what: str, *, field: str = "") -> None:
        """Refuse an `amount` that is past the setting `limit`. The amount may be private."""
        most: Any = getattr(self, limit)
        if amount > most:
            message = f"at most {most:,} {what} are allowed ({limit})"
            raise LimitExceeded(message, field=field, details={"limit": limit, "most": str(most)})
