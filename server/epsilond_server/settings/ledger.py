"""Where budgets are kept."""

from dataclasses import dataclass

from epsilond_server.settings.declare import Group, setting


@dataclass(frozen=True, kw_only=True)
class LedgerSettings(Group):
    ledger: str | None = setting(None, "Where budgets are kept.", metavar="URL")
