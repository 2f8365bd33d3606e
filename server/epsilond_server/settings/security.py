"""Who may call, and how their calls are protected."""
# ruff: noqa: RUF009 (`setting` makes a field, and not a shared default)

from dataclasses import dataclass
from pathlib import Path

from epsilond.addresses import is_local
from epsilond.errors import InvalidArgument
from epsilond.values import checks
from epsilond_server.settings.declare import Group, setting


@dataclass(frozen=True, kw_only=True)
class SecuritySettings(Group):
    tls_cert: Path | None = setting(
        None, "The server's certificate chain, in PEM. Turns on TLS at every API address."
    )
    tls_key: Path | None = setting(None, "The certificate's private key, in PEM.")
    tls_client_ca: Path | None = setting(
        None, "Authorities, in PEM. Each client must show a certificate that one of them signed."
    )
    callers_file: Path | None = setting(
        None, "A TOML file of who may call, with their tokens, roles and budgets."
    )
    allow_insecure_network: bool = setting(
        False, "Serve the API beyond this machine without TLS or authentication.", checks.flag
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tls_cert and not self.tls_key:
            raise InvalidArgument("needs --tls-key", field="tls_cert")
        for name in ("tls_key", "tls_client_ca"):
            if getattr(self, name) and not self.tls_cert:
                raise InvalidArgument("needs --tls-cert", field=name)

    def lacks(self, address: str) -> str:
        """What the API would need to be safe at `address`. Empty if nothing."""
        needs = {
            "TLS (--tls-cert, --tls-key)": self.tls_cert,
            "authentication (--callers-file or --tls-client-ca)": (
                self.callers_file or self.tls_client_ca
            ),
        }
        return "" if is_local(address) else " and ".join(n for n, has in needs.items() if not has)
