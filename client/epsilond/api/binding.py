"""Makes a blocking method and an awaitable one from a single function that prepares a call."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from epsilond.calls import Call
from epsilond.transport import AsyncTransport, Transport

P = ParamSpec("P")
T = TypeVar("T")


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport


class AsyncApi:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport


def blocking(prepare: Callable[P, Call[T]]) -> Callable[Concatenate[Api, P], T]:
    def method(self: Api, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._transport.make(prepare(*args, **kwargs))

    _copy_help(prepare, method)
    return method


def awaitable(
    prepare: Callable[P, Call[T]],
) -> Callable[Concatenate[AsyncApi, P], Coroutine[Any, Any, T]]:
    async def method(self: AsyncApi, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._transport.make(prepare(*args, **kwargs))

    _copy_help(prepare, method)
    return method


def _copy_help(prepare: Callable[..., object], method: Any) -> None:
    functools.update_wrapper(method, prepare)
    signature = inspect.signature(prepare)
    self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = inspect.Signature([self, *signature.parameters.values()])
