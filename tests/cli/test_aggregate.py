import csv
import gzip
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.needs import shared_file

ORDERS = """customer,country,year,amount
7,Norway,2025,1.5
007,Norway,2025,2
7,Österreich,2026,-4
8,Österreich,2026,8
8,Norway,2026,16
,Norway,2025,32
9,,2025,64
9,Norway,2025,
"""
TRUE = {"Norway": [3, 19.5], "Österreich": [2, 4]}
COLUMNS = ["--user", "customer", "--key", "country", "--value", "amount"]
CAPS = ["--max-groups-per-user", 3, "--max-rows-per-group", 2, "--bounds", -100, 100]
EXACT = ["--metrics", "users,sum", "--epsilon", 1e12, "--delta", 1e-9, *CAPS]


@pytest.fixture
def save(tmp_path):
    def write(content=ORDERS, name="orders.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def figures(cli):
    def run(*arguments):
        result = cli("aggregate", *EXACT, *arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return {
            "/".join(group["key"].values()): [
                group["users"]["value"],
                round(group["sum"]["value"], 3),
            ]
            for group in json.loads(result.stdout)["groups"]
        }

    return run


FORMS = {
    "plain": (ORDERS, "orders.csv", []),
    "gzip": (gzip.compress(ORDERS.encode()), "orders.CSV.GZ", []),
    "pattern in the name": (ORDERS, "it's [1]*.csv", []),
    "windows": ("\ufeff" + ORDERS.replace("\n", "\r\n\r\n"), "orders.csv", []),
    "tabs": (ORDERS.replace(",", "\t"), "orders.txt", []),
    "spaces and case": (ORDERS.replace(",", " , ").replace("cust", "CUST"), "orders.csv", []),
    "accent and minus": (ORDERS.replace("Ö", "O\u0308", 1).replace("-", "\u2212"), "o.csv", []),
    "comma": (ORDERS.replace(",", ";").replace(".", ","), "orders.csv", ["--decimal-comma"]),
    "title": ("Orders,,,\n,,,\n" + ORDERS, "orders.csv", ["--skip", 2]),
    "latin-1": (ORDERS.encode("latin-1"), "orders.csv", ["--encoding", "latin-1"]),
    "utf-16": (ORDERS.encode("utf-16"), "orders.csv", ["--encoding", "utf-16"]),
    "NA": (ORDERS + "NA,Norway,1,1\n6,Norway,1,NA\n", "orders.csv", ["--missing", "NA"]),
}


@pytest.mark.parametrize(("content", "name", "more"), FORMS.values(), ids=FORMS)
def test_a_file_as_people_save_it_gives_the_same_table(figures, save, content, name, more):
    assert figures(save(content, name), *COLUMNS, *more) == TRUE


@pytest.mark.parametrize(
    ("rows", "kind"), [("Al,Perú,1,1\nAL,Perú,1,2", "ids"), ("al,Perú,1,1\nal,PERÚ,1,2", "keys")]
)
def test_cells_that_differ_only_in_case_get_a_warning_or_are_joined(cli, figures, save, rows, kind):
    path = save(f"customer,country,year,amount\n{rows}\n")
    assert (
        f"some {kind} differ only in letter case" in cli("aggregate", path, *COLUMNS, *EXACT).stderr
    )
    for keys in (["--public-key", " PerÚ"], ["--public-keys", save("country\nPerÚ\n", "keys.csv")]):
        assert figures(path, *COLUMNS, *keys, "--ignore-case") == {"perú": [1, 3]}
    assert "Warning" not in cli("aggregate", save(), *COLUMNS, *EXACT).stderr


def test_a_terminal_that_lacks_a_letter_still_gets_the_table(save):
    command = [Path(sys.executable).with_name("epsilond"), "aggregate", save(), *COLUMNS, *EXACT]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\xd6sterreich" in subprocess.check_output(map(str, command), env=ascii_only)


def test_parquet(figures, tmp_path):
    columns = {"customer": [2**60, 2**60 + 1, None], "country": [5] * 3, "amount": [0.1, 2, 4]}
    pq.write_table(pa.table(columns), tmp_path / "orders.parquet")
    assert figures(tmp_path / "orders.parquet", *COLUMNS) == {"5": [2, 2.1]}


def test_groups_by_several_columns_or_none_or_a_public_list(figures, save):
    both = [*COLUMNS, "--key", "year"]
    assert figures(save(), *both) == {"Norway/2025": [2, 3.5], "Österreich/2026": [2, 4]}
    listed = save("Year,country\n2026,Norway\n2026,Peru\n", "keys.csv")
    expected = {"Norway/2026": [1, 16], "Peru/2026": [0, 0]}
    assert figures(save(), *both, "--public-keys", listed) == expected
    assert figures(save(), *COLUMNS, "--public-key", "Peru") == {"Peru": [0, 0]}
    assert figures(save(), "--user", "customer", "--value", "amount") == {"all": [4, 87.5]}
    assert figures(save(ORDERS.splitlines()[0]), *COLUMNS) == {}


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (ORDERS + '5,Peru,1,"4242,5"\n', "o.csv", "row 9 below the header"),
        (ORDERS + "4242,Peru,1,nan\n", "o.csv", "finite"),
        (ORDERS + "4242,Peru,South,1,1\n", "o.csv", "more or fewer cells"),
        (ORDERS + "1,Peru,1,1\n" * 30_000 + "4242,Peru,South,1,1\n", "o.csv", "line 30010"),
        (ORDERS.replace("country", "land"), "o.csv", "its columns are customer, land"),
        ("4242,Peru,1,1\n4242,Peru,1,1\n", "o.csv", "--skip"),
        ((ORDERS + "4242,é,1,1\n").encode("latin-1"), "o.csv", "--encoding"),
        ("4242", "o.parquet", "Parquet"),
        (ORDERS, "o.csv.gz", "gzip"),
        ("", "o.csv", "empty"),
    ],
    ids=range(10),
)
def test_a_bad_file_gets_its_cause_named_and_no_cell_shown(cli, save, content, name, cause):
    result = cli("aggregate", save(content, name), *COLUMNS, *EXACT)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "4242" not in result.stderr


def test_a_file_that_was_cut_short_is_refused(cli, save):
    rows = "".join(f"{n},Peru,1,1\n" for n in range(100_000))
    whole = gzip.compress((ORDERS + rows).encode())
    result = cli("aggregate", save(whole[: len(whole) // 2], "o.csv.gz"), *COLUMNS, *EXACT)
    assert (result.exit_code, result.stdout) == (2, "")


def test_keys_stay_text_in_a_spreadsheet_a_terminal_and_a_picture(cli, save, tmp_path):
    keys = ["=1+1", "@x", "$\\bad$", "\x1b[31m[red]", "a;=1"]
    rows = "".join(f"{person},{key},1,-1\n" for key in keys for person in (key, key * 2))
    files = ["--output", tmp_path / "out.csv", "--plot", tmp_path / "out.svg"]
    source = save("customer,country,year,amount\n" + rows)
    result = cli("aggregate", source, *COLUMNS, *EXACT, *files, "--delimiter", ",")
    assert "\\x1b[31m[red]" in result.stdout
    assert "$\\bad$" in (tmp_path / "out.svg").read_text()
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *written = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == [
        "country",
        "users",
        "users_lower",
        "users_upper",
        "sum",
        "sum_lower",
        "sum_upper",
    ]
    assert [row[0] for row in written] == ["\x1b[31m[red]", "$\\bad$", "'=1+1", "'@x", "a;=1"]
    assert [row[4] for row in written] == pytest.approx([-2] * 5)


def test_a_rerun_is_replayed_and_a_bad_destination_costs_nothing(cli, dp, save, tmp_path):
    budget = str(uuid.uuid4())
    dp.budgets.create(budget, epsilon=1e12, delta=1e-9)
    command = ["aggregate", save(), *COLUMNS, *EXACT, "--budget", budget, "--request-id", "r"]
    for bad in (tmp_path / "no/out.csv", tmp_path / "out.xlsx", save()):
        assert cli(*command, "--output", bad).exit_code == 2
    assert dp.budgets.get(budget).spent.epsilon == 0
    first = json.loads(cli(*command, "--json").stdout)
    again = cli(*command, "--output", tmp_path / "out.json")
    assert "Nothing was charged" in again.stderr
    assert json.loads((tmp_path / "out.json").read_text()) == first | {"replayed": True}
    assert set(first) == {"groups", "alpha", "plan", "truncated", "replayed"}


def test_the_preview_needs_no_file(cli):
    query = ["--metric", "users", "--epsilon", 1, "--delta", 1e-6, "--max-groups-per-user", 1]
    # The least k with e^-(k - 1)/(1 + 1/e) <= 1e-6.
    assert "about 15 people" in cli("aggregate", "--preview", *query).stdout
    assert json.loads(cli("aggregate", "--preview", *query, "--json").stdout)["threshold"] == 15
    assert cli("aggregate", *query).exit_code == 2


def test_real_purchases(cli):
    columns = [
        "--user",
        "CustomerID",
        "--key",
        "Country",
        "--metric",
        "users",
        "--max-groups-per-user",
        9,
    ]
    path = shared_file("data/online_retail.csv.gz")
    result = cli("aggregate", path, *columns, "--epsilon", 1e9, "--delta", 1e-12)
    assert "3,950 (3,950 to 3,950)" in result.stdout
    assert "Brazil" not in result.stdout
