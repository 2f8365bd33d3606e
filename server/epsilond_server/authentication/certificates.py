"""The server's side of TLS."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import grpc

from epsilond.credentials import read_authorities, read_key_pair
from epsilond_server.authentication.reloading import Reloaded


@dataclass(frozen=True)
class Certificates:
    key_and_chain: tuple[bytes, bytes] = field(repr=False)
    client_authorities: bytes | None

    @classmethod
    def read(cls, key: Path, chain: Path, client_ca: Path | None) -> Self:
        return cls(
            read_key_pair("tls_key", key, "tls_cert", chain),
            read_authorities("tls_client_ca", client_ca) if client_ca else None,
        )

    def configuration(self) -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration(
            [self.key_and_chain], self.client_authorities
        )


def port_credentials(certificates: Reloaded[Certificates]) -> grpc.ServerCredentials:
    """For one port. gRPC asks before each handshake whether there is anything new."""
    in_use = certificates.current

    def renewed() -> Any:
        nonlocal in_use
        if in_use is certificates.current:
            return None
        in_use = certificates.current
        return in_use.configuration()

    return grpc.dynamic_ssl_server_credentials(
        in_use.configuration(), renewed, in_use.client_authorities is not None
    )
