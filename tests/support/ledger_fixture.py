"""Ledgers as SQL dumps, and comparing today's answers with those recorded beside a dump."""

import re
import subprocess
from contextlib import closing

from tests.support.ledgers import connect


def empty_store(database, folder, get_postgres):
    """A URL. On PostgreSQL it is a whole database, as a dump names the schema `public`."""
    if database == "sqlite":
        return f"sqlite:///{folder}/ledger.db"
    return get_postgres().new_database()


def dump(url, postgres):
    if url.startswith("sqlite"):
        with closing(connect(url)) as connection:
            return "\n".join(connection.iterdump()) + "\n"
    command = [postgres.program("pg_dump"), "--inserts", "--no-owner", url]
    # Comments, and commands that only psql understands.
    return re.sub(r"(?m)^(--.*|\\.*|)\n", "", subprocess.check_output(command, text=True))


def restore(path, request):
    """The URL of a new store that holds the dump, whose file is named for its database."""
    folder = request.getfixturevalue("tmp_path_factory").mktemp("ledger")
    url = empty_store(path.stem, folder, lambda: request.getfixturevalue("postgres"))
    with closing(connect(url)) as connection:
        run = connection.executescript if path.stem == "sqlite" else connection.execute
        run(path.read_text(encoding="utf-8"))
    return url


def without_new_fields(today, recorded):
    """A result may gain fields, so only those that were recorded are compared."""
    if isinstance(today, dict) and isinstance(recorded, dict):
        return {k: without_new_fields(v, recorded[k]) for k, v in today.items() if k in recorded}
    if isinstance(today, list) and isinstance(recorded, list) and len(today) == len(recorded):
        return list(map(without_new_fields, today, recorded))
    return today


def as_replayed(answer):
    """A stream has one answer for each batch."""
    if isinstance(answer, list):
        return list(map(as_replayed, answer))
    return answer | {"replayed": True}
