"""The budgeted requests that fill a recorded ledger, and that today's code must replay from it.

A release's own code runs this, so it uses public names alone. Add requests, and never edit one.
"""

import contextlib
import csv
import dataclasses
import io
import json
import runpy
import shlex
import sys
import tempfile
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from unittest import mock

import pyarrow as pa
from pyarrow import parquet

from epsilond import (
    Client,
    DiscreteGaussian,
    DiscreteLaplace,
    EmbeddedServer,
    Gaussian,
    KeySelection,
    Laplace,
    Mechanism,
    events,
)

BUDGETS = {
    "sales": {"epsilon": 1, "delta": 1e-6, "unit": "customer"},
    "monthly": {"rho": 0.5, "per_window": True},
    "ample": {"epsilon": 1000, "delta": 0.01},
    "zcdp": {"rho": 100, "delta": 0.01, "conversion_delta": 1e-9},
    "weekly": {"epsilon": 10, "delta": 1e-4, "per_window": True},
}
_NINETY_YEARS = 90 * 365 * 86_400
_ROWS = 600


def _cycle(*cells):
    return [cells[row % len(cells)] for row in range(_ROWS)]


_COLUMNS = {
    "user": list(range(_ROWS)),
    "shop": _cycle("North", "South", 'Café "Øst"'),
    "size": _cycle(-3, 2, 10),
    "rate": _cycle(1.5, 7.0),
    "day": _cycle(date(2024, 1, 31), date(2024, 2, 29)),
    "member": _cycle(True, False),
    "amount": _cycle(5.0, 12.5, 40.0, 99.0, 7.25),
}
_KEY_FILES = {
    "shops.csv": "shop\nSouth\nNorth\nWest\n",
    "sizes.csv": "size\n10\n-3\n2\n",
    "pairs.csv": "shop,size\nSouth,2\nNorth,-3\nWest,10\n",
    "typed.csv": "day,member,rate\n2024-01-31,true,1.5\n2024-02-29,false,7.0\n",
}


def _noise(method, *arguments, budget="ample", **options):
    return lambda dp, request_id: getattr(dp.noise, method)(
        *arguments, budget=budget, request_id=request_id, **options
    )


def _stream(dp, request_id):
    batches = [[1, 2], [3]]
    noise = _laplace(0.5)
    return list(
        dp.noise.stream(batches, noise, integer=True, budget="ample", request_id=request_id)
    )


def _plan(event, budget="ample", **options):
    return lambda dp, request_id: dp.budgets.charge_plan(
        budget, event, request_id=request_id, **options
    )


def _table(key, **changes):
    query = {
        "privacy_ids": _COLUMNS["user"],
        "keys": _COLUMNS.get(key),
        "values": _COLUMNS["amount"],
        "metrics": ["users", "sum"],
        "epsilon": 2,
        "delta": 0 if key is None or "public_keys" in changes else 1e-6,
        "max_groups_per_user": 1,
        "max_rows_per_group": 2,
        "bounds": (0, 100),
        "budget": "ample",
    } | changes
    return lambda dp, request_id: dp.aggregation.aggregate(**query, request_id=request_id)


def _command(arguments):
    privacy = "" if "--public-key" in arguments or "--key" not in arguments else "--delta 1e-6"
    line = (
        f"aggregate {arguments} --user user --value amount --metrics users,sum --epsilon 2 "
        f"{privacy} --max-groups-per-user 1 --max-rows-per-group 2 --bounds 0 100 --budget ample"
    )

    def run(dp, request_id):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            _write_files()
            where = ["--json", "--address", dp.address, "--request-id", request_id]
            table = json.loads(_epsilond(*shlex.split(line), *where))
        # The order of the groups is not pinned.
        groups = {json.dumps(group["key"]): group for group in table["groups"]}
        return table | {"groups": groups, "group_count": len(table["groups"])}

    return run


def _write_files():
    parquet.write_table(pa.table(_COLUMNS), "rows.parquet")
    parquet.write_table(pa.table({"size": [10, -3]}), "sizes.parquet")
    with open("rows.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([list(_COLUMNS), *zip(*_COLUMNS.values(), strict=True)])
    for name, text in _KEY_FILES.items():
        with open(name, "w") as file:
            file.write(text)


def _epsilond(*arguments):
    """`python -m epsilond`, without the second that a new interpreter takes."""
    with (
        mock.patch.object(sys, "argv", ["epsilond", *arguments]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            runpy.run_module("epsilond", run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise AssertionError(f"exit status {end.code}: {shlex.join(arguments)}") from None
    return printed.getvalue()


def _laplace(epsilon):
    return Laplace(epsilon=epsilon, l0_sensitivity=1, linf_sensitivity=1)


def _keys(budget="ample", **selection):
    rule = KeySelection(**{"delta": 1e-6, "l0_sensitivity": 2} | selection)
    return _noise("select_keys", ["é", "common", "rare"], [900, 700, 1], rule, budget=budget)


_SPREAD = {"l0_sensitivity": 3, "linf_sensitivity": 2}
_GAUSSIAN = Gaussian(rho=0.1, l0_sensitivity=1, linf_sensitivity=1)
_RUN = {"noise_multiplier": 2, "sampling_probability": 0.01, "steps": 10}
_MIXTURE = events.MixtureOfGaussians(
    standard_deviation=4, sensitivities=[0, 1, 2], probabilities=[0.5, 0.25, 0.25]
)
_STATED = events.EpsilonDelta(epsilon=0.25, delta=1e-7)

# By request id. No plan holds randomized response or a sample of fixed size: those need
# replace-one adjacency, so no budget takes them.
REQUESTS = {
    "ints": _noise("add_ints", [5, 2**62], _laplace(0.1), budget="sales"),
    "floats": _noise("add_floats", [0.5], _laplace(0.3), budget="sales"),
    "histogram": _noise(
        "release_histogram",
        ["é", "rare"],
        [900, 1],
        _laplace(0.5),
        threshold_delta=1e-7,
        budget="sales",
    ),
    "windows": _noise("add_floats", [5], _GAUSSIAN, budget="monthly", windows=["01", "02"]),
    "plan": _plan(events.Repeated(events.Gaussian(20), 100), "monthly", windows=["01"]),
    "discrete-laplace": _noise("add_ints", [[1, 2], [3, 4]], DiscreteLaplace(epsilon=1, **_SPREAD)),
    "gaussian": _noise("add_floats", [1.5, -2], Gaussian(epsilon=1, delta=1e-6, **_SPREAD)),
    "gaussian-l2": _noise(
        "add_floats", [1], Gaussian(rho=0.5, l0_sensitivity=9, l2_sensitivity=1.5), budget="zcdp"
    ),
    "discrete-gaussian": _noise(
        "add_ints", [7], DiscreteGaussian(epsilon=1, delta=1e-6, **_SPREAD)
    ),
    "discrete-gaussian-rho": _noise(
        "add_ints", [7], DiscreteGaussian(rho=0.25, **_SPREAD), budget="zcdp"
    ),
    "mechanism-by-name": _noise(
        "add_ints", [7], Mechanism("laplace", epsilon=1 / 3, **_SPREAD), budget="zcdp"
    ),
    "stream": _stream,
    "histogram-of-ints": _noise(
        "release_histogram",
        ["b", "a", "rare"],
        [900, 800, 1],
        _GAUSSIAN,
        threshold_delta=1e-7,
        integer=True,
        alpha=0.1,
        budget="zcdp",
    ),
    "keys": _keys(epsilon=1),
    "keys-geometric": _keys(epsilon=1, strategy="truncated_geometric", min_count=5),
    "keys-laplace": _keys(epsilon=1, strategy="laplace"),
    "keys-gaussian": _keys(epsilon=1, strategy="gaussian"),
    "keys-rho": _keys("zcdp", rho=0.5),
    "top": _noise("select_top", ["a", "é", "c"], [1.5, 90, 3], epsilon=1, sensitivity=1),
    "top-of-ints": _noise(
        "select_top",
        ["a", "b", "c"],
        [10, 900, 300],
        k=2,
        epsilon=1,
        sensitivity=2,
        monotonic=True,
        integer=True,
        budget="zcdp",
    ),
    "table-text": _table("shop"),
    "table-text-public": _table("shop", public_keys=["South", 'Café "Øst"', "West"]),
    "table-integer": _table("size"),
    "table-integer-public": _table("size", public_keys=[10, -3, 99]),
    "table-boolean": _table("member"),
    "table-boolean-public": _table("member", public_keys=[True, False]),
    "table-no-keys": _table(None),
    "table-rho": _table("shop", epsilon=None, rho=0.5, budget="zcdp"),
    "table-weights": _table("shop", weights={"sum": 3}),
    "table-percentiles": _table("shop", metrics=["p90", "median", "p10"], weights={"median": 4}),
    "table-moments": _table("shop", metrics=["count", "mean", "variance"], bounds=(-0.5, 99.5)),
    "table-one-row": _table("shop", max_rows_per_group=1, metrics=["count", "sum", "mean"]),
    "table-users": _table(
        "shop", metrics=["users"], values=None, bounds=None, max_rows_per_group=None
    ),
    "table-choices": _table(
        "shop", mechanism="gaussian", min_users=20, alpha=0.01, max_groups_per_user=2, epsilon=4
    ),
    "table-windows": _table("shop", budget="weekly", windows=["w2", "w1"]),
    "plan-stated": _plan(_STATED),
    "plan-gaussian": _plan(events.Gaussian(5), delta=1e-6),
    "plan-laplace": _plan(events.Laplace(5), delta=0),
    "plan-discrete": _plan(events.DiscreteLaplace(noise_parameter=0.1, sensitivity=2), delta=0),
    "plan-mixture": _plan(_MIXTURE, delta="0.0000010"),
    "plan-zcdp": _plan(events.Composed([events.Zcdp(0.1), events.Zcdp(1, additive=True)]), "zcdp"),
    "plan-dp-sgd": _plan(events.dp_sgd(**_RUN), delta=1e-5, accountant="rdp"),
    "plan-dp-sgd-group": _plan(events.dp_sgd(**_RUN, group_size=2), delta=1e-5),
    "plan-composed": _plan(
        events.Composed([_STATED, events.Repeated(events.Laplace(9), 0), events.Gaussian(9)]),
        "weekly",
        delta=1e-5,
        windows=["w1"],
    ),
    "csv": _command("rows.csv --key shop"),
    "csv-no-key": _command("rows.csv"),
    "csv-numbers": _command("rows.csv --key size"),
    "csv-two-keys": _command("rows.csv --key shop --key member"),
    "csv-public": _command("rows.csv --key shop --public-key West --public-key ' North '"),
    "csv-public-numbers": _command("rows.csv --key size --public-key 10 --public-key=-3"),
    "csv-key-file": _command("rows.csv --key shop --public-keys shops.csv"),
    "csv-key-file-and-key": _command(
        "rows.csv --key shop --public-keys shops.csv --public-key East"
    ),
    "csv-key-file-two-keys": _command("rows.csv --key shop --key size --public-keys pairs.csv"),
    "csv-ignore-case": _command("rows.csv --key shop --ignore-case"),
    "csv-ignore-case-public": _command(
        "rows.csv --key shop --ignore-case --public-key NORTH --public-key 'CAFÉ \"ØST\"'"
    ),
    "csv-ignore-case-key-file": _command(
        "rows.csv --key shop --ignore-case --public-keys shops.csv"
    ),
    "parquet": _command("rows.parquet --key shop"),
    "parquet-integer": _command("rows.parquet --key size"),
    "parquet-float": _command("rows.parquet --key rate"),
    "parquet-three-keys": _command("rows.parquet --key day --key member --key rate"),
    "parquet-public-integer": _command(
        "rows.parquet --key size --public-key 10 --public-key=-3 --public-key 2"
    ),
    "parquet-public-float": _command("rows.parquet --key rate --public-key 7.0 --public-key 1.5"),
    "parquet-public-whole-float": _command("rows.parquet --key rate --public-key 7"),
    "parquet-public-date": _command("rows.parquet --key day --public-key 2024-02-29"),
    "parquet-public-boolean": _command(
        "rows.parquet --key member --public-key true --public-key false"
    ),
    "parquet-public-capital-boolean": _command("rows.parquet --key member --public-key True"),
    "parquet-key-file": _command("rows.parquet --key size --public-keys sizes.csv"),
    "parquet-key-file-parquet": _command("rows.parquet --key size --public-keys sizes.parquet"),
    "parquet-key-file-three-keys": _command(
        "rows.parquet --key day --key member --key rate --public-keys typed.csv"
    ),
}


def answer(dp, request_id):
    return _plain(REQUESTS[request_id](dp, request_id))


def accounts(dp):
    """Each budget's totals and history."""
    names = [budget.name for budget in dp.budgets.list()]
    return _plain([[dp.budgets.get(name), list(dp.budgets.history(name))] for name in names])


def _plain(value):
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        kind = type(value)
        names = [field.name for field in dataclasses.fields(value)]
        names += [name for name in dir(kind) if isinstance(getattr(kind, name), property)]
        return {name: _plain(getattr(value, name)) for name in names if not name.startswith("_")}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Decimal | datetime) else value


def _fill(url):
    with (
        EmbeddedServer(ledger=url, keep_answers_seconds=_NINETY_YEARS) as server,
        Client(server.address) as dp,
    ):
        for name, terms in BUDGETS.items():
            dp.budgets.create(name, **terms)
        answers = {request_id: answer(dp, request_id) for request_id in REQUESTS}
        return {"answers": answers, "accounts": accounts(dp)}


if __name__ == "__main__":
    print(json.dumps(_fill(sys.argv[1])))
