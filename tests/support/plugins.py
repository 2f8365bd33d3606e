"""Puts plugins where a server that is started next will find them."""

import subprocess
import sys

from tests.support.needs import ROOT


def install_example(folder):
    """Build examples/plugin and install it into `folder`, as a separate package."""
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", folder]
    command = [sys.executable, "-m", "pip", "install", *options, ROOT / "examples/plugin"]
    subprocess.run(command, check=True)


def declare(folder, entry_points, package="stranger"):
    """Write the metadata of a package with these entry points: {group: {name: "module:Class"}}."""
    info = folder / f"{package}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
            for group, entries in entry_points.items()
        )
    )
