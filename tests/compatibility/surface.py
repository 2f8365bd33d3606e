"""Describes what a program can rely on, as JSON: `python -m tests.compatibility.surface TREE`.

It describes whichever epsilond is first on the path, and the project files in TREE. Each entry is
a name, and the facts about it that `breaks.py` compares.
"""

import asyncio
import dataclasses
import enum
import importlib
import inspect
import json
import os
import pkgutil
import runpy
import socket
import sys
import tomllib
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

import click
import yaml
from prometheus_client.parser import text_string_to_metric_families

import epsilond
from tests.compatibility.public_names import CALLED, RETURNED, SERVICES

_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__len__")
# What a type of our own accepts cannot be told from outside, so it counts as any text.
_NUMBERS = {
    type(click.INT): "integer",
    click.IntRange: "integer",
    type(click.FLOAT): "float",
    click.FloatRange: "float",
}


def describe(tree):
    parts = (_names(), _clients(), _commands(), _metrics(), _packaging(tree), _helm(tree))
    return {name: facts for part in parts for name, facts in part}


def _names():
    exported = {"epsilond": " ".join(epsilond.__all__)}
    for is_called, listing in ((True, exported | CALLED), (False, RETURNED)):
        for module, names in listing.items():
            for name in names.split():
                try:
                    value = getattr(importlib.import_module(module), name)
                except (ImportError, AttributeError):
                    continue
                yield from describe_value(f"{module}.{name}", value, is_called=is_called)
    yield from ((f"from epsilond import *: {name}", {}) for name in epsilond.__all__)
    for module in pkgutil.iter_modules(importlib.import_module("epsilond.v1").__path__):
        yield f"epsilond.v1.{module.name}", {}


def describe_value(path, value, *, is_called=True):
    if not isinstance(value, type):
        yield path, _function(value) if inspect.isfunction(value) else {}
    elif issubclass(value, enum.Enum):
        yield from ((f"{path}.{member.name}", {"value": member.value}) for member in value)
    else:
        yield from _class(path, value, is_called)


def _class(path, kind, is_called):
    abstract = getattr(kind, "__abstractmethods__", ())
    bases = [base for base in kind.__mro__[1:] if base.__name__ not in ("ABC", "Generic", "object")]
    facts = {"bases": [base.__name__ for base in bases if _is_public(base)]}
    if is_called:
        facts["abstract"] = sorted(abstract)
        if inspect.isfunction(kind.__init__):
            facts["parameters"] = _function(kind.__init__, bound=True)["parameters"]
    yield path, facts
    ours = [base for base in kind.__mro__ if base.__module__ != "builtins"]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    for name in sorted(names):
        if not name.startswith("_") or name in _PROTOCOLS:
            member = getattr(kind, name, None)
            if inspect.ismethod(member):
                yield f"{path}.{name}", _function(member)
            elif inspect.isfunction(member):
                facts = _function(member, bound=True)
                # The server calls a plugin's override, which knows only these parameters.
                yield f"{path}.{name}", facts | ({"overridden": True} if abstract else {})
            else:
                yield f"{path}.{name}", {}


def _is_public(kind):
    listed = " ".join([*epsilond.__all__, *CALLED.values(), *RETURNED.values()]).split()
    return kind.__module__ == "builtins" or kind.__name__ in listed


def _function(function, *, bound=False):
    parameters = [
        {"name": one.name, "kind": one.kind.name}
        | ({} if one.default is one.empty else {"default": _constant(one.default)})
        for one in inspect.signature(function).parameters.values()
        if not (one.name.startswith("_") and one.kind is one.KEYWORD_ONLY)
    ]
    return {"parameters": parameters[bound:], "awaited": inspect.iscoroutinefunction(function)}


def _constant(value):
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, tuple | list):
        return list(map(_constant, value))
    return value if isinstance(value, str | int | float | None) else repr(value)


def _clients():
    """Methods as a program finds them on a client, whichever classes hold them."""

    def services(client):
        yield f"{type(client).__name__}().address", {"present": hasattr(client, "address")}
        for service in SERVICES:
            for name, method in inspect.getmembers(getattr(client, service, None), callable):
                if not name.startswith("_"):
                    yield f"{type(client).__name__}().{service}.{name}", _function(method)

    async def of_async_client():
        async with epsilond.AsyncClient("unix:unused") as client:
            return list(services(client))

    read = set()

    def lookup(_, name):
        read.add(name)
        raise KeyError(name)

    with mock.patch.object(type(os.environ), "__getitem__", lookup):
        default = epsilond.Client()
    with default:
        yield "default address", {"value": default.address}
        yield from services(default)
    yield from asyncio.run(of_async_client())
    yield from ((f"Client() reads ${n}", {}) for n in sorted(read) if n.startswith("EPSILOND_"))


def _commands():
    """Catches the program's top command as it is about to run, wherever that is defined."""
    with mock.patch.object(click.Command, "main", autospec=True) as main, suppress(SystemExit):
        runpy.run_module("epsilond", run_name="__main__")
    top = main.call_args.args[0]
    yield from describe_command("epsilond", click.Context(top, **top.context_settings))


def describe_command(path, context):
    command = context.command
    required = []
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for one in command.get_params(context):
        is_argument = one in arguments
        names = [f"argument {arguments.index(one) + 1}"] if is_argument else one.opts
        required += [names] * one.required
        yield from ((f"{path} {name}", _flag(one)) for name in sorted(names + one.secondary_opts))
    yield f"command {path}", {"required": required}
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        inner = command.get_command(context, name)
        yield from describe_command(f"{path} {name}", click.Context(inner, context))


def _flag(parameter):
    # Versions of click differ in what stands for no default.
    default = parameter.to_info_dict()["default"]
    if isinstance(default, tuple | list) and len(default) < 2:
        default = next(iter(default), None)
    kind = parameter.type
    takes = _NUMBERS.get(type(kind), "text")
    variables = parameter.envvar or []
    return {
        "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
        "takes": list(map(_constant, kind.choices)) if isinstance(kind, click.Choice) else takes,
        "repeatable": parameter.multiple,
        "default": None if default is False else _constant(default),
        "variables": [variables] if isinstance(variables, str) else list(variables),
    }


def _metrics():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with (
        epsilond.Client.embedded(metrics_listen=address) as dp,
        closing(HTTPConnection(address)) as http,
    ):
        # A call is counted after its answer has left, so the second waits for the first's count.
        dp.noise.list_backends()
        dp.noise.list_backends()
        http.request("GET", "/metrics")
        text = http.getresponse().read().decode()
    for family in text_string_to_metric_families(text):
        if family.name.startswith("epsilond_"):
            labels = sorted({label for sample in family.samples for label in sample.labels})
            yield f"metric {family.name}", {"value": family.type, "labels": labels}


def _packaging(tree):
    project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
    yield from ((f"extra {name}", {}) for name in project["optional-dependencies"])
    yield from ((f"program {name}", {}) for name in project["scripts"])
    for group, entries in project["entry-points"].items():
        yield from ((f"entry point {group} {name}", {}) for name in entries)


def _helm(tree):
    chart = tree / "deploy/helm/epsilond"
    schema = json.loads((chart / "values.schema.json").read_text())

    def values(path, node, default):
        if node is False:  # The schema forbids this name.
            return
        if reference := node.get("$ref"):
            node = schema["definitions"][reference.rpartition("/")[2]]
        if "properties" not in node:
            yield f"Helm .Values{path}", {"default": default, "takes": node.get("enum", "text")}
        for name, inner in node.get("properties", {}).items():
            yield from values(f"{path}.{name}", inner, (default or {}).get(name))

    yield from values("", schema, yaml.safe_load((chart / "values.yaml").read_text()))


if __name__ == "__main__":
    print(json.dumps(describe(Path(sys.argv[1]))))
