"""Things that a test needs from outside the checkout. A missing one skips, but fails in CI."""

import json
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
_NON_FINITE = {"NaN", "Infinity", "-Infinity"}


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def program(name):
    """The path of an installed program."""
    return shutil.which(name) or missing(f"{name} is not on PATH")


def shared_file(relative_path):
    if not SHARED.exists():
        # The folder is not published, and anyone must be able to pass CI.
        pytest.skip("there is no folder ../shared beside the checkout", allow_module_level=True)
    path = SHARED / relative_path
    if not path.exists():
        missing(f"../shared/{relative_path} is absent")
    return path


def reference(name):
    """A file of ../shared/reference, with the numbers that it spells as strings read as numbers."""
    text = shared_file(f"reference/{name}.json").read_text()
    return json.loads(text, object_hook=lambda row: {k: _number(v) for k, v in row.items()})


def reference_cases(name, **wanted):
    """The cases of a reference file that hold the wanted values. There is always at least one."""
    cases = [
        case
        for case in reference(name)["cases"]
        if all(case.get(key) == value for key, value in wanted.items())
    ]
    assert cases, f"{name} has no case with {wanted}"
    return cases


def _number(value):
    if isinstance(value, str) and value in _NON_FINITE:
        return float(value)
    if isinstance(value, str) and value.removeprefix("-").isdigit():
        return int(value)
    return value
