"""All the settings of a server."""

from dataclasses import dataclass

from epsilond_server.settings.accounting import AccountingSettings
from epsilond_server.settings.ledger import LedgerSettings
from epsilond_server.settings.limits import Limits
from epsilond_server.settings.serving import ServingSettings


@dataclass(frozen=True, kw_only=True)
class Settings:
    serving: ServingSettings
    ledger: LedgerSettings
    accounting: AccountingSettings
    limits: Limits
