"""Reads the addresses that servers listen on and clients dial."""

import ipaddress
from pathlib import Path


def socket_path(address: str) -> Path | None:
    """The file of unix:PATH or unix:///PATH."""
    if not address.startswith("unix:"):
        return None
    return Path(address.removeprefix("unix:").removeprefix("//"))


def host_of(address: str) -> str:
    return address.rpartition(":")[0].removeprefix("[").removesuffix("]")


def is_local(address: str) -> bool:
    """Whether its traffic is sure to stay on this machine. No name is looked up."""
    if socket_path(address) or host_of(address).lower() == "localhost":
        return True
    try:
        return ipaddress.ip_address(host_of(address)).is_loopback
    except ValueError:
        return False
