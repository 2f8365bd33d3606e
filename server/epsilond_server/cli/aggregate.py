"""`epsilond aggregate`."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from epsilond.columns import ONLY_KEY
from epsilond.values.aggregation import COUNTS
from epsilond.values.noise import DEFAULT_ALPHA
from epsilond_server.cli import aggregate_report, data_file, output, pictures
from epsilond_server.cli.connecting import Target, client_options, options, spend_options
from epsilond_server.cli.mechanism import backend_option

_TABLE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _metrics(_: click.Context, __: click.Parameter, lists: Sequence[str]) -> list[str]:
    return [name.strip().lower() for names in lists for name in names.split(",")]


def _weights(_: click.Context, __: click.Parameter, pairs: Sequence[str]) -> dict[str, float]:
    try:
        return {name: float(weight) for name, weight in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise click.BadParameter("must be PART=NUMBER") from None


def _destination(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Checked first, so that a typing error wastes no privacy."""
    if path is not None and path.suffix.lower() not in (".csv", ".json"):
        raise click.BadParameter("must end in .csv or .json")
    if path is not None and not (path.exists() or os.access(path.parent, os.W_OK)):
        raise click.BadParameter("its folder does not exist, or cannot be written to")
    return path


_column_options = options(
    click.option("--user", metavar="COLUMN", help="Says whose row it is."),
    click.option("--key", "keys", multiple=True, metavar="COLUMN", help="Group by it. Repeatable."),
    click.option("--value", metavar="COLUMN", help="The number to sum or average."),
)
_query_options = options(
    click.option(
        "--metric",
        "--metrics",
        "metrics",
        multiple=True,
        required=True,
        callback=_metrics,
        metavar="LIST",
        help="Any of users,count,sum,mean,variance,median and percentiles such as p90.",
    ),
    click.option("--epsilon", type=float, help="The privacy of the whole table."),
    click.option("--delta", default=0.0, help="Needed unless the keys are public."),
    click.option("--rho", type=float, help="zCDP, in place of epsilon."),
    click.option(
        "--max-groups-per-user", type=int, required=True, help="Groups kept for a person."
    ),
    click.option("--max-rows-per-group", type=int, help="Rows kept for one person in a group."),
    click.option("--bounds", type=(float, float), metavar="LOW HIGH", help="Clamp each value."),
    click.option(
        "--public-key", "listed", multiple=True, metavar="KEY", help="A group to show. Repeatable."
    ),
    click.option(
        "--public-keys", "key_file", type=_TABLE, help="The groups to show, under --key's headings."
    ),
    click.option("--min-users", default=1, help="Never show a group of fewer people."),
    click.option(
        "--alpha",
        default=DEFAULT_ALPHA,
        show_default=True,
        help="The chance that an interval misses.",
    ),
    click.option("--mechanism", metavar="NAME", help="The noise. By default, the least noisy."),
    backend_option,
    click.option(
        "--weight",
        "weights",
        multiple=True,
        callback=_weights,
        metavar="PART=NUMBER",
        help="A part's share of the privacy. Others weigh 1.",
    ),
)
_dialect_options = options(
    click.option("--delimiter", metavar="TEXT", help="Between cells. By default it is detected."),
    click.option(
        "--encoding",
        type=click.Choice(["utf-8", "utf-16", "latin-1"], case_sensitive=False),
        default="utf-8",
        help="Of a CSV file.",
    ),
    click.option(
        "--skip", type=click.IntRange(0, 10**6), metavar="N", help="Lines above the header."
    ),
    click.option("--decimal-comma", is_flag=True, help="Values are written as 2,5."),
    click.option("--missing", multiple=True, metavar="TEXT", help="Counts as empty, such as NA."),
    click.option("--ignore-case", is_flag=True, help="Read ids and keys in lower case."),
)


@click.command()
@click.argument("file", type=_TABLE, required=False)
@_column_options
@_query_options
@click.option("--preview", is_flag=True, help="Show the noise to expect. Reads and costs nothing.")
@click.option(
    "--output",
    "-o",
    "destination",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_destination,
    help="Also write the table to a .csv or .json file.",
)
@pictures.plot_option("the table, with error bars,")
@_dialect_options
@spend_options
@client_options
def aggregate(
    file: Path | None,
    user: str | None,
    keys: Sequence[str],
    value: str | None,
    listed: Sequence[str],
    key_file: Path | None,
    preview: bool,
    destination: Path | None,
    plot: Path | None,
    budget: str | None,
    request_id: str | None,
    windows: Sequence[str],
    target: Target,
    as_json: bool,
    **query: Any,
) -> None:
    """Turn the rows of FILE into a table that is safe to publish.

    FILE is CSV with a header row, which may be gzipped, or Parquet. A row that lacks its user, a
    key or a needed value is left out. Choose the caps and bounds without looking at the data.

    \b
    Example:
      epsilond aggregate orders.csv --user customer --key country --value amount \\
        --metrics users,sum --epsilon 1 --delta 1e-6 \\
        --max-groups-per-user 1 --max-rows-per-group 5 --bounds 0 1000
    """
    fields = dataclasses.fields(data_file.Dialect)
    dialect = data_file.Dialect(**{field.name: query.pop(field.name) for field in fields})
    public_keys = _public_keys(keys, listed, key_file, dialect)
    if preview:
        # Without a file, nobody need name its columns, so no --key does not mean one group.
        if file is not None and not keys:
            public_keys = [ONLY_KEY]
        with target.connect() as dp:
            plan = dp.aggregation.preview(**query, public_keys=public_keys)
        output.print_json(plan) if as_json else aggregate_report.show_plan(plan, query["alpha"])
        return
    if file is None or user is None:
        raise click.UsageError("Give FILE and --user, or else --preview.")
    if destination is not None and destination.exists() and destination.samefile(file):
        raise click.UsageError("--output would overwrite FILE.")
    reads_values = not set(query["metrics"]) <= set(COUNTS)
    with target.connect(uses_ledger=budget is not None) as dp:
        # A wrong parameter should not wait for a large file.
        dp.aggregation.preview(**query, public_keys=public_keys if keys else [ONLY_KEY])
        if reads_values and value is None:
            raise click.UsageError("Give --value for any metric but users and count.")
        with output.working(f"Reading {output.printable(file.name)}"):
            rows = data_file.read_rows(
                file, dialect, user=user, keys=keys, value=value if reads_values else None
            )
        for kind in rows.case_twins:
            output.note(
                f"Warning: some {kind} differ only in letter case, and count as different. "
                "--ignore-case joins them."
            )
        with output.working("Capping each person's rows and adding noise"):
            table = dp.aggregation.aggregate(
                privacy_ids=rows.privacy_ids,
                keys=rows.keys,
                values=rows.values,
                **query,
                public_keys=public_keys,
                budget=budget,
                request_id=request_id,
                windows=windows,
            )
    report = aggregate_report.Report(table, keys or ["group"], query["alpha"])
    _publish(report, as_json, destination, plot)


def _public_keys(
    keys: Sequence[str], listed: Sequence[str], file: Path | None, dialect: data_file.Dialect
) -> list[str] | None:
    if listed and len(keys) > 1:
        raise click.UsageError("With several --key columns, list the groups in --public-keys FILE.")
    names = data_file.as_cells(listed, dialect) if listed else []
    if file is None:
        return names or None
    if not keys:
        raise click.UsageError("--public-keys needs --key, to name its columns.")
    shared = data_file.Dialect(encoding=dialect.encoding, ignore_case=dialect.ignore_case)
    return [*names, *data_file.read_keys(file, shared, keys)]


def _publish(
    report: aggregate_report.Report, as_json: bool, destination: Path | None, plot: Path | None
) -> None:
    """The table is printed first, so that a file that cannot be written loses nothing."""
    if as_json:
        output.print_json(report.as_json())
    else:
        report.show()
        report.explain()
    if destination is not None:
        report.save(destination)
    if plot is not None:
        from epsilond_server.cli import aggregate_plot

        pictures.save(aggregate_plot.draw(report), plot)
