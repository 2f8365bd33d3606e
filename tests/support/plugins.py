"""Puts plugins where a server that is started next will find them."""

import subprocess
import sys


def install(source, *, into):
    """Build the package in the folder `source`, and install it into a folder of its own."""
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", into]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)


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
