"""Where budgets are kept, and whether releases must use them."""

import re
from dataclasses import dataclass
from typing import Any

import platformdirs

from epsilond.errors import InvalidArgument
from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting

NO_LEDGER = "none"
_DAY = 24 * 60 * 60.0
_CENTURY = 36_525 * _DAY


def _check_url(field: str, value: Any) -> str:
    # Each kind of ledger drops the line end of its own URL, which may be part of a store's name.
    value = NO_LEDGER if value.strip() == NO_LEDGER else value.lstrip()
    if not re.match(rf"{NO_LEDGER}\Z|[\w+.-]+://", value):
        # The value is not quoted, as it may hold a password.
        raise InvalidArgument(
            f"must be sqlite:///PATH, postgresql://... or {NO_LEDGER}", field=field
        )
    return str(value)


@dataclass(frozen=True, kw_only=True)
class LedgerSettings(Group):
    ledger: str | None = setting(
        None,
        "Where budgets are kept: sqlite:///PATH, postgresql://... or none. "
        "The default is epsilond/ledger.db in the user's data folder.",
        _check_url,
        metavar="URL",
    )
    require_budget: bool = setting(False, "Refuse releases that name no budget.", checks.flag)
    keep_answers_seconds: float = setting(
        7 * _DAY,
        "How long a budgeted answer can be replayed. After that its request id is refused.",
        checks.real("greater than 0 and at most 100 years", lambda time: 0 < time <= _CENTURY),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.require_budget and self.ledger == NO_LEDGER:
            raise InvalidArgument("needs a ledger, and there is none", field="require_budget")

    def url(self) -> str | None:
        if self.ledger is None:
            return f"sqlite:///{platformdirs.user_data_path('epsilond', False) / 'ledger.db'}"
        return None if self.ledger == NO_LEDGER else self.ledger
