"""The pages on aggregation promise more than that their examples run."""

import csv
import shlex

import duckdb
import pytest

from tests.support.needs import ROOT, shared_file
from tests.test_docs import BLOCK, COMMAND


def blocks(page):
    return [(kind, text) for _, kind, text in BLOCK.findall((ROOT / "docs" / page).read_text())]


def test_the_walk_through_the_purchases(cli, tmp_path, monkeypatch):
    (tmp_path / "shared").symlink_to(shared_file("data").parent)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for kind, text in blocks("purchases.md"):
        if kind == "python":
            exec(text, {})
        for command in COMMAND.findall(text.replace("\\\n", " ")):
            result = cli(*shlex.split(command.replace(" sales ", " walk-through "))[1:])
            assert result.exit_code == 0, result.stderr
            if "--preview" in command:
                assert text.split()[-len(result.stdout.split()) :] == result.stdout.split()
    with open("sales.csv") as file:
        sums = {row["country"]: float(row["sum"]) for row in csv.DictReader(file)}
    # Over twenty times the spread of the noise and of the choice of orders.
    assert sums["United Kingdom"] == pytest.approx(3_210_000, abs=400_000)


@pytest.fixture
def recipe():
    """The page's names, once it has capped and summed."""
    namespace = {}
    for _, text in blocks("sql-recipe.md")[:2]:
        exec(text, namespace)
    return namespace


def test_the_sql_recipe_holds_one_person_to_the_declared_sensitivities(recipe):
    db = duckdb.connect()
    db.execute("""
        CREATE TABLE orders AS SELECT 1 AS customer, 'shop ' || n % 5 AS shop, 1e300 AS amount
        FROM range(1000) AS numbers(n)
        UNION ALL VALUES (NULL, 'a', 1), (2, NULL, 1), (3, 'a', NULL), (4, 'b', -5)
    """)
    totals = sorted(db.execute(recipe["TOTALS"]).fetchall())
    most = recipe["MOST_ORDERS"] * recipe["MOST_CENTS"]
    assert [row[1:] for row in totals] == [(1, 0)] + [(1, most)] * recipe["MOST_SHOPS"]


def test_the_sql_recipe_never_shows_a_group_as_one_person_spells_it(recipe):
    db = duckdb.connect()
    db.execute("CREATE TABLE orders (customer INTEGER, shop VARCHAR COLLATE NOCASE, amount DOUBLE)")
    db.execute("INSERT INTO orders VALUES (0, 'nORTH', 1)")
    db.execute("INSERT INTO orders SELECT n, 'North', 1 FROM range(1, 61) AS numbers(n)")
    totals = sorted(db.execute(recipe["TOTALS"]).fetchall())
    assert totals == [("North", 60, 6000), ("nORTH", 1, 100)]


def test_the_sql_recipe_agrees_with_the_service(dp, recipe):
    """Each customer's orders are alike and all in one shop, so any choice gives the same sum."""
    db = recipe["db"]
    db.execute("UPDATE orders SET shop = 'shop ' || customer % 7, amount = customer % 130")
    orders = db.execute("FROM orders").fetchnumpy()
    table = dp.aggregation.aggregate(
        privacy_ids=orders["customer"],
        keys=orders["shop"],
        values=orders["amount"] * 100,
        metrics=["users", "sum"],
        epsilon=1e12,
        delta=1e-9,
        max_groups_per_user=recipe["MOST_SHOPS"],
        max_rows_per_group=recipe["MOST_ORDERS"],
        bounds=(0, recipe["MOST_CENTS"]),
    )
    served = [(key, *(round(e.value) for e in row.values())) for key, row in table.groups.items()]
    assert served == sorted(db.execute(recipe["TOTALS"]).fetchall())
