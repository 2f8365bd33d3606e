"""Names, signatures, flags, settings and the like: a release's are all still there."""

import json
import shutil
from abc import ABC, abstractmethod
from dataclasses import make_dataclass
from enum import StrEnum

import click
import pytest

from tests.compatibility import surface
from tests.compatibility.breaks import breaks
from tests.compatibility.releases import COMMITS, RECORDS, Release, python
from tests.support.needs import ROOT


def recorded(version):
    return json.loads((RECORDS / version / "surface.json").read_text())


def surface_of(tree, first_on_path=()):
    return json.loads(python("-m", surface.__name__, tree, first_on_path=first_on_path))


@pytest.mark.system
def test_nothing_released_is_gone_or_changed():
    today = surface_of(ROOT)
    found = [problem for version in COMMITS for problem in breaks(recorded(version), today)]
    assert not found, "\n".join(found)


# A file of release 0.1.0, a text in it, what replaces that, and the one name that then breaks.
EDITS = [
    ("client/epsilond/api/noise.py", "    describe = awaitable(describe)\n", "", "noise.describe"),
    ("client/epsilond/values/tables.py", "def to_dict", "def as_dict", "Table.to_dict"),
    ("client/epsilond/errors.py", "(EpsilondError, ValueError)", "(EpsilondError)", "bases"),
    ("client/epsilond/connection.py", "EPSILOND_ADDRESS", "EPSILOND_HOST", "$EPSILOND_ADDRESS"),
    ("server/epsilond_server/cli/main.py", '    "interval": "noise",\n', "", "epsilond interval"),
    ("server/epsilond_server/settings/load.py", "setting(256,", "setting(8,", "--max-calls"),
    ("server/epsilond_server/telemetry/metrics.py", "_overloads", "_full", "epsilond_overloads"),
    ("pyproject.toml", "plot = [", "plots = [", "extra plot"),
    ("pyproject.toml", "\npld = ", "\nloss = ", "epsilond.accountants pld"),
    ("deploy/helm/epsilond/values.schema.json", '"headless"', '"bare"', "service.headless"),
]


@pytest.mark.system
@pytest.mark.parametrize("release", ["0.1.0"], indirect=True)
def test_real_edits_to_a_release_are_found_and_nothing_else(release, tmp_path):
    shutil.copytree(release.tree, tmp_path, dirs_exist_ok=True)
    for path, old, new, _ in EDITS:
        (tmp_path / path).write_text((tmp_path / path).read_text().replace(old, new))
    edited = Release(release.version, tmp_path)
    # That release cannot read its own type hints under NumPy 2.5.
    (tmp_path / "metadata/sitecustomize.py").write_text("import tests.compatibility.old_numpy")
    found = breaks(recorded(release.version), surface_of(tmp_path, edited.package_folders))
    expected = [name for *_, name in EDITS]
    assert [name for name in expected if not any(name in problem for problem in found)] == []
    assert [problem for problem in found if not any(name in problem for name in expected)] == []


def found_between(old, new):
    def described(value):
        if isinstance(value, click.Command):
            return dict(surface.describe_command("x", click.Context(value)))
        return dict(surface.describe_value("x", value))

    return breaks(described(old), described(new))


def released(a, b=1, *, c, d=2): ...


async def awaited(a, b=1, *, c, d=2): ...


def interface(**methods):
    return type("Plugin", (ABC,), {"run": abstractmethod(lambda self, a: 0)} | methods)


def command(*names, **settings):
    return click.Command("x", params=[click.Option(names or ["--n", "-n"], **settings)])


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (released, lambda a, *, c, d=2: 0, "b is gone"),
        (released, lambda z, b=1, *, c, d=2: 0, "a is gone"),
        (released, lambda a, z=0, b=1, *, c, d=2: 0, "b has moved"),
        (released, lambda a, *, b=1, c, d=2: 0, "KEYWORD_ONLY"),
        (released, lambda a, /, b=1, *, c, d=2: 0, "POSITIONAL_ONLY"),
        (released, lambda a, b=1, *, c, d=3: 0, "no longer defaults"),
        (released, lambda a, b=1, *, c, d: 0, "no longer defaults"),
        (released, lambda a, b=1, *, c, d=2, e: 0, "e is required"),
        (released, awaited, "awaited"),
        (released, 5, "parameters"),
        (make_dataclass("R", ["a", "b"]), make_dataclass("R", ["a"]), "x.b is gone"),
        (StrEnum("E", ["A", "B"]), StrEnum("E", ["A"]), "x.B is gone"),
        (StrEnum("E", {"A": "a"}), StrEnum("E", {"A": "b"}), "value"),
        (interface(), interface(more=abstractmethod(lambda self: 0)), "abstract"),
        (interface(), interface(run=abstractmethod(lambda self, a, b=0: 0)), "override"),
        (command(), command("--n"), "-n is gone"),
        (command(), command(required=True), "required"),
        (command(), command(is_flag=True), "values"),
        (command(), command(default="a"), "default"),
        (command(multiple=True), command(), "repeatable"),
        (command(envvar="N"), command(), "variables"),
        (command(type=float), command(type=int), "takes"),
        (command(), command(type=click.Choice("ab")), "takes"),
        (command(type=click.Choice("ab")), command(type=click.Choice("a")), "takes"),
    ],
)
def test_an_incompatible_change_is_a_break(old, new, problem):
    assert problem in "\n".join(found_between(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (released, lambda a, b=1, z=0, *, d=2, c=0, e=None, **more: 0),
        (released, lambda a, b=1, c=0, d=2: 0),
        (make_dataclass("R", ["a"]), make_dataclass("R", ["a", ("b", int, 0)])),
        (StrEnum("E", ["A"]), StrEnum("E", ["B", "A"])),
        (interface(), interface(more=lambda self: 0)),
        (command(required=True), command("--number", "--n", "-n", required=True, multiple=True)),
        (command(type=int), command(type=float, envvar="N")),
        (command(type=click.Choice("ab")), command()),
    ],
)
def test_an_addition_is_no_break(old, new):
    assert found_between(old, new) == []
