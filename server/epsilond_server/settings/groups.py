"""All the settings of a server."""

from dataclasses import dataclass, fields
from typing import get_type_hints

from epsilond.errors import InvalidArgument
from epsilond_server.settings.accounting import AccountingSettings
from epsilond_server.settings.ledger import LedgerSettings
from epsilond_server.settings.limits import Limits
from epsilond_server.settings.load import LoadSettings
from epsilond_server.settings.security import SecuritySettings
from epsilond_server.settings.serving import ServingSettings
from epsilond_server.settings.telemetry import TelemetrySettings


@dataclass(frozen=True, kw_only=True)
class Settings:
    serving: ServingSettings
    security: SecuritySettings
    ledger: LedgerSettings
    accounting: AccountingSettings
    limits: Limits
    load: LoadSettings
    telemetry: TelemetrySettings

    def __post_init__(self) -> None:
        for address in self.serving.listen:
            if (
                lacking := self.security.lacks(address)
            ) and not self.security.allow_insecure_network:
                raise InvalidArgument(
                    f"{address} is open to other machines, so it needs {lacking}. If the network "
                    "provides that itself, pass --allow-insecure-network",
                    field="listen",
                )


GROUPS = get_type_hints(Settings)
SETTINGS = {field.name: field for group in GROUPS.values() for field in fields(group)}
