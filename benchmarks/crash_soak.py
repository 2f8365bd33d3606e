"""Kills a server under load at random moments, and checks every answer that a client saw."""

import random
import tempfile
import time
from collections.abc import Callable

import click

from benchmarks.measuring import print_table
from tests.support.postgres import Postgres
from tests.support.replicas import Load, Replica

CLIENTS = 4
KILLS_FOR_EACH_RESTART = 10


def soak(url: str, kills: int, restart_database: Callable[[], None] | None = None) -> list[int]:
    restarts = 0
    with tempfile.TemporaryDirectory() as folder, Replica(folder, url) as server:
        load = Load(server.address)
        with load.running(CLIENTS):
            for kill in range(1, kills + 1):
                # Mostly under full load, and now and then while it starts.
                load.wait_for_answers(max(0, random.randint(-5, 50)))
                time.sleep(random.uniform(0, 0.02))
                if restart_database and kill % KILLS_FOR_EACH_RESTART == 0:
                    restart_database()
                    restarts += 1
                    load.wait_for_answers(2 * CLIENTS)
                server.kill_and_restart()
                click.echo(f"{kill} kills, {load.count:,} answers", err=True)
        load.verify()
    return [kills, restarts, load.count, load.recovered]


@click.command(help=__doc__)
@click.argument("databases", nargs=-1, type=click.Choice(["sqlite", "postgresql"]))
@click.option("--kills", default=200, show_default=True, help="For each database.")
def main(databases: tuple[str, ...], kills: int) -> None:
    rows = []
    for database in databases or ("sqlite", "postgresql"):
        if database == "sqlite":
            with tempfile.TemporaryDirectory() as folder:
                rows.append([database, *soak(f"sqlite:///{folder}/ledger.db", kills)])
        else:
            with Postgres() as postgres:
                rows.append([database, *soak(postgres.new_database(), kills, postgres.restart)])
    headings = ["ledger", "kills", "database crashes", "answers, each charged once and replayed"]
    print_table([*headings, "of which lost and then recovered"], rows)


if __name__ == "__main__":
    main()
