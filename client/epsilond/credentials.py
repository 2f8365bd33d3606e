"""How a client checks the server, and shows who it is."""

import dataclasses
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import grpc

from epsilond.errors import InvalidArgument
from epsilond.values import checks

File: TypeAlias = str | os.PathLike[str]

TOKEN = re.compile(r"[!-~]{1,4096}")
"""What a header can carry."""

_SWITCH = {"true": True, "1": True, "false": False, "0": False}
_TLS_FIELDS = ("server_ca", "client_cert", "client_key", "server_name")


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """The fields are described at `Client`."""

    token: str | None = dataclasses.field(default=None, repr=False)
    token_file: File | None = None
    tls: bool | None = None
    server_ca: File | None = None
    client_cert: File | None = None
    client_key: File | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        checks.apply(
            self,
            token=checks.optional(_token),
            tls=checks.optional(checks.flag),
            server_name=checks.optional(checks.name),
        )
        if self.token and self.token_file:
            raise InvalidArgument("give this or token_file, not both", field="token")
        if bool(self.client_cert) != bool(self.client_key):
            raise InvalidArgument("and client_key go together", field="client_cert")
        if self.tls is False and self._has_tls_fields():
            raise InvalidArgument("is off, yet a certificate or server name is given", field="tls")

    @classmethod
    def with_variables(cls, **given: Any) -> Self:
        """What is not given comes from its variable: `server_ca` from EPSILOND_SERVER_CA."""
        given = {name: value for name, value in given.items() if value is not None}
        settled = set(given)
        if settled & {"token", "token_file"}:
            settled |= {"token", "token_file"}
        if given.get("tls") is False:
            settled.update(_TLS_FIELDS)
        for name in {field.name for field in dataclasses.fields(cls)} - settled:
            if text := checks.without_line_end(os.environ.get(f"EPSILOND_{name.upper()}", "")):
                given[name] = _SWITCH.get(text.lower(), text) if name == "tls" else text
        return cls(**given)

    def uses_tls(self) -> bool:
        return self.tls or self._has_tls_fields()

    def current_token(self) -> str | None:
        """The file is read each time, so a token can be replaced under a running program."""
        if self.token_file is None:
            return self.token
        return _token(
            "token_file", read("token_file", self.token_file).decode("utf-8-sig", "replace")
        )

    def for_channel(self) -> grpc.ChannelCredentials:
        roots = read_authorities("server_ca", self.server_ca) if self.server_ca else None
        if not (self.client_cert and self.client_key):
            return grpc.ssl_channel_credentials(roots)
        key, chain = read_key_pair("client_key", self.client_key, "client_cert", self.client_cert)
        return grpc.ssl_channel_credentials(roots, key, chain)

    def _has_tls_fields(self) -> bool:
        return any(getattr(self, name) for name in _TLS_FIELDS)


def read(field: str, path: File) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        # The path is not quoted, as a secret is easily given in place of its file.
        raise InvalidArgument(f"cannot read the file: {error.strerror}", field=field) from None


def read_authorities(field: str, path: File) -> bytes:
    """The file, checked here because gRPC would only fail each handshake with no reason."""
    pem = read(field, path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise InvalidArgument("must hold certificates in PEM format", field=field) from None
    return pem


def read_key_pair(key_field: str, key: File, chain_field: str, chain: File) -> tuple[bytes, bytes]:
    """A private key and its certificate chain, checked to belong together."""
    pair = read(key_field, key), read_authorities(chain_field, chain)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password="")
    except OSError:
        message = f"must hold the private key of {chain_field}, in PEM format with no password"
        raise InvalidArgument(message, field=key_field) from None
    return pair


def _token(field: str, value: Any) -> str:
    if not (isinstance(value, str) and TOKEN.fullmatch(token := value.strip())):
        raise InvalidArgument("must be one word of printable ASCII characters", field=field)
    return token
