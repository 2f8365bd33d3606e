"""Records a release with its own code: `python -m tests.compatibility.record VERSION`."""

import json
import sys
import tempfile
from pathlib import Path

from tests.compatibility import releases
from tests.support import ledger_fixture
from tests.support.ledgers import DATABASES
from tests.support.postgres import Postgres


def record(release, postgres):
    """The text of each file of the record, by its name."""

    def run(module, argument):
        path = release.package_folders
        return json.loads(releases.python("-m", module, argument, first_on_path=path))

    files = {"surface.json": _one_a_line(run("tests.compatibility.surface", release.tree))}
    for database in DATABASES:
        url = ledger_fixture.empty_store(database, release.tree, lambda: postgres)
        filled = run("tests.compatibility.ledger_requests", url)
        answers, accounts = _one_a_line(filled["answers"]), json.dumps(filled["accounts"])
        files[f"{database}.json"] = f'{{"answers": {answers}, "accounts": {accounts}}}\n'
        files[f"{database}.sql"] = ledger_fixture.dump(url, postgres)
    return files


def _one_a_line(entries):
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main(version):
    if (target := releases.RECORDS / version).exists():
        sys.exit(f"{version} is recorded already, and a record is never remade")
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        files = record(releases.unpack(version, Path(folder)), postgres)
    target.mkdir(parents=True)
    for name, text in files.items():
        (target / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
