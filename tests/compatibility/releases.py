"""The releases that today's code must stay compatible with, and how to run their code."""

import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.support import needs, plugins

COMMITS = {"0.1.0": "92c89289b095c6ed6051e9f08584e2b8c3eabab0"}
RECORDS = Path(__file__).parent / "recorded"


@dataclass(frozen=True)
class Release:
    version: str
    tree: Path

    @property
    def pyproject(self):
        return tomllib.loads((self.tree / "pyproject.toml").read_text())

    @property
    def package_folders(self):
        """Ahead of today's on the path, they stand in for an installation of the release."""
        packages = self.pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        return [self.tree / "metadata", *((self.tree / package).parent for package in packages)]


def unpack(version, into):
    """The release's files, from this checkout's history."""
    commit = COMMITS[version]
    git = [needs.program("git"), "-C", needs.ROOT]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        needs.missing(f"this checkout lacks {commit[:7]}, release {version}: git fetch --unshallow")
    archive = subprocess.check_output([*git, "archive", commit])
    subprocess.run(["tar", "-x", "-C", into], input=archive, check=True)
    release = Release(version, into)
    plugins.declare(into / "metadata", release.pyproject["project"]["entry-points"], "epsilond")
    return release


def python(*arguments, first_on_path=(), **variables):
    """What Python prints, with these folders ahead of today's code."""
    kept = {name: text for name, text in os.environ.items() if not name.startswith("EPSILOND_")}
    path = os.pathsep.join(map(str, [*first_on_path, needs.ROOT]))
    done = subprocess.run(
        [sys.executable, *arguments],
        env=kept | {"PYTHONPATH": path} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
