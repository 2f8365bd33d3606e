"""What a server has installed."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class BackendsRequest:
    pass


@dataclass(frozen=True, kw_only=True)
class Backend:
    """An installed plugin. If `problem` is not empty, it failed to load and cannot be used."""

    kind: str
    name: str
    package: str
    summary: str = ""
    problem: str = ""


@dataclass(frozen=True, kw_only=True)
class Backends:
    backends: Sequence[Backend]
