import bz2
import gzip
import json
import os
import subprocess
import sys
import threading

import pyarrow as pa
import pytest

from tests.support.orders import COLUMNS, EXACT, ORDERS, TRUE

PRIVATE = "private, not for publication"
FULL_ROWS = "".join(line for line in ORDERS.splitlines(True) if "" not in line[:-1].split(","))
FORMS = {
    "plain": (ORDERS, []),
    "gzip": (gzip.compress(ORDERS.encode()), []),
    "gzip in parts": (
        gzip.compress(ORDERS[:40].encode()) + gzip.compress(ORDERS[40:].encode()),
        [],
    ),
    "bz2": (bz2.compress(ORDERS.encode(), 1), []),
    "zstd": (pa.compress(ORDERS.encode(), "zstd", asbytes=True), []),
    "windows": ("\ufeff" + ORDERS.replace("\n", "\r\n\r\n"), []),
    "mark before a quote": ("\ufeff" + ORDERS.replace("customer", '"customer"'), []),
    "mixed line ends": (ORDERS.replace("\n", "\r\n", 2).replace("8\n", "8\r"), []),
    "a line of spaces": (ORDERS.replace("16\n", "16\n   \n,,,,,,\n"), []),
    "no empty last cell": (ORDERS.replace(",\n", "\n"), []),
    "header again": (ORDERS + ORDERS.splitlines()[0], []),
    "header again, with a mark": ("\ufeff" + ORDERS + "\ufeff" + ORDERS.splitlines()[0], []),
    "a separator ends each row": (ORDERS.replace("\n", ",\n").replace("amount,", "amount"), []),
    "tabs": (ORDERS.replace(",", "\t"), []),
    "tabs, given": (ORDERS.replace(",", "\t"), ["--delimiter", r"\t"]),
    "two bars": (ORDERS.replace(",", "||"), ["--delimiter", "||"]),
    "one space": (ORDERS.replace(",", " "), ["--delimiter", " "]),
    "runs of spaces": (" " + FULL_ROWS.replace(",", "  \t "), ["--delimiter", "spaces"]),
    "runs, given as a space": (FULL_ROWS.replace(",", "   "), ["--delimiter", " "]),
    "spaces and case": (ORDERS.replace(",", " , ").replace("cust", "CUST"), []),
    "accent and minus": (ORDERS.replace("Ö", "O\u0308", 1).replace("-", "\u2212"), []),
    "exponents": (ORDERS.replace("1.5", "+.15E+1").replace(",16", ",16."), []),
    "comma": (ORDERS.replace(",", ";").replace(".", ","), ["--decimal-comma"]),
    "title": ('"Orders, by country\n,,,\nsep=,\n' + ORDERS, []),
    "title, skipped": ("country,of orders\n,,,\n" + ORDERS, ["--skip", 2]),
    "wrapped heading": (ORDERS.replace("year", '"the\nyear"'), []),
    "latin-1": (ORDERS.encode("latin-1"), ["--encoding", "LATIN-1"]),
    "utf-16": (ORDERS.encode("utf-16"), ["--encoding", "utf-16"]),
    "utf-16 with no mark": (ORDERS.encode("utf-16-be"), ["--encoding", "utf-16-be"]),
    "NA": (ORDERS + "NA,Norway,1,1\n6,Norway,1, NA\n", ["--missing", "NA"]),
    "-999": (
        ORDERS + "-999.0,Norway,1,1\n6,Norway,1, -999\n6,Norway,1,-999.00",
        ["--missing=-999"],
    ),
}


@pytest.mark.parametrize(("content", "more"), FORMS.values(), ids=FORMS)
def test_a_file_as_people_save_it_gives_the_same_table(figures, save, content, more):
    assert figures(save(content, "it's [1]*.csv"), *COLUMNS, *more) == TRUE


def test_any_encoding_is_read(figures, save):
    path = save(ORDERS.replace("Norway", "€zone").encode("cp1252"))
    assert "€zone" in figures(path, *COLUMNS, "--encoding", "windows-1252")


@pytest.mark.parametrize("form", ["plain", "gzip"])
def test_standard_input_and_a_named_pipe(figures, tmp_path, form):
    content = FORMS[form][0] if form == "gzip" else ORDERS.encode()
    assert figures("-", *COLUMNS, input=content) == TRUE
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert figures(pipe, *COLUMNS) == TRUE


@pytest.mark.system
def test_six_million_rows_come_through_a_pipe(server):
    rows = "".join(f"{n % 1000},Peru,2025,1\n" for n in range(6000)).encode() * 1000
    caps = ["--max-groups-per-user=1", "--max-rows-per-group=6000", "--epsilon=1e12"]
    query = [*COLUMNS, "--public-key=Peru", "--metric=count", *caps, "--json"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "epsilond", "aggregate", "/dev/stdin", *query],
        input=b"customer,country,year,amount\n" + rows,
        env=os.environ | {"EPSILOND_ADDRESS": server.address},
    )
    assert json.loads(printed)["groups"][0]["count"]["value"] == 6_000_000


NOTES = "user,shop,amount,note\n" + "".join(f"u{n},north,5,ok\n" for n in range(500))
SHOPS = ["--user", "user", "--key", "shop", "--value", "amount"]


@pytest.mark.parametrize(
    "row",
    [
        "4242,north,5,a, user, shop, amount",
        "4242@example.com,north,5,angry, user, wants refund",
    ],
)
def test_a_row_is_never_taken_for_the_header_or_shown(refusal, save, row):
    message = refusal(save(NOTES + row), *SHOPS)
    assert "line 502 has" in message
    assert PRIVATE in message
    assert "line 1 looks like the header" in refusal(save("id,shop,total\n" + row + NOTES), *SHOPS)
    refusal(save(row + "\n" + NOTES), "--user=user", "--key=town", "--value=total")


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,type,email,kind\n1,x,y,z\n2,user,4242@example.com,shop\n", SHOPS),
        ("uid,role\n4242,admin\n2,user\n3,user\n", ["--user=user", "--value=user"]),
        ("User\n\nuser,k\n4242,n\n4242,s\n", ["--user=user", "--value=user"]),
    ],
)
def test_a_header_that_is_in_doubt_is_refused(refusal, save, content, columns):
    message = refusal(save(content), *columns)
    assert "--skip" in message
    assert PRIVATE in message


def test_an_unnamed_first_column_is_no_part_of_the_second(cli, save):
    path = save("\tuser\n0\tann\n1\tann\n2\tbob\n")
    result = cli("aggregate", path, "--user=user", *EXACT[2:], "--metric=users", "--json")
    assert json.loads(result.stdout)["groups"][0]["users"]["value"] == 2


def test_a_mark_for_missing_is_compared_as_its_column_is(figures, save):
    path = save("customer,country,amount\n1,-999.00,1\n2,-999.00,1\n")
    assert figures(path, *COLUMNS, "--missing=-999", "--as-number=country") == {}


def test_a_very_long_cell_is_read(figures, save):
    assert figures(save(NOTES + f"{'1' * 500_000}x,north,5,ok\n"), *SHOPS) == {"north": [501, 2505]}


@pytest.mark.parametrize(
    "note",
    ["user;shop;amount", "a|b|c|d|e|f", "\tuser\tshop\tamount", "#", "'", "\\", 'screen 15"', "\0"],
)
@pytest.mark.parametrize("is_first", [True, False])
def test_one_row_does_not_change_how_the_others_are_read(figures, save, note, is_first):
    row = f"z,north,5,{note}\n"
    content = NOTES.replace("\n", f"\n{row}", 1) if is_first else NOTES + row
    assert figures(save(content), *SHOPS) == {"north": [501, 2505]}


@pytest.mark.parametrize("ending", ['z,north,5,screen 15"\n', "z,north,5,never closed\n"])
def test_a_stray_quote_does_not_swallow_rows(refusal, figures, save, ending):
    path = save(NOTES.replace("ok", '"hi', 1) + ending)
    assert "line 2 starts a cell of 501 lines" in refusal(path, *SHOPS)
    assert figures(path, *SHOPS, "--no-quotes") == {"north": [501, 2505]}


def test_a_quote_that_stays_open_in_a_large_file_is_found(refusal, save):
    path = save(NOTES + '4242,north,5,"hi\n' + "u,north,5,ok\n" * 200_000)
    assert "line 502 starts a cell of over" in refusal(path, *SHOPS)


def test_a_cell_that_does_span_lines_is_read_with_a_warning(cli, figures, refusal, save):
    content = NOTES + 'z,north,5,"Dear shop,\n\nthanks"\n'
    assert figures(save(content), *SHOPS) == {"north": [501, 2505]}
    warning = f"Warning ({PRIVATE}): a quote on line 502 starts a cell of 3 lines"
    assert warning in cli("aggregate", save(content), *SHOPS, *EXACT).stderr
    assert "Warning" not in cli("aggregate", save(content), *SHOPS, *EXACT, "--multiline").stderr
    assert "line 505" in refusal(save(content + "y,north,4242x,ok\n"), *SHOPS)


def test_a_title_that_is_passed_over_gets_a_warning(cli, save):
    result = cli("aggregate", save("Sales\n\n" + NOTES), *SHOPS, *EXACT)
    assert f"({PRIVATE}): the header is on line 3" in result.stderr


def test_a_short_row_gets_a_warning(cli, save):
    result = cli("aggregate", save(NOTES + "z,north,5\n"), *SHOPS, *EXACT)
    assert f"({PRIVATE}): some rows have fewer cells" in result.stderr
    assert "line 502" in result.stderr


def test_the_exact_heading_wins_and_a_doubled_one_is_refused(figures, refusal, save):
    path = save("ID,id,v,w,w\n1,a,1,0,0\n1,b,1,0,0\n1,c,1,0,0\n")
    assert figures(path, "--user=id", "--value=V") == {"all": [3, 3]}
    assert figures(path, "--user=ID", "--value=v") == {"all": [1, 2]}
    assert "more than once, in columns 1 and 2" in refusal(path, "--user=Id", "--value=v")
    assert "more than once, in columns 4 and 5" in refusal(path, "--user=id", "--value=w")


@pytest.mark.parametrize(
    ("cells", "difference", "option"),
    [
        (["Perú", "PERÚ"], "letter case", ["--ignore-case"]),
        (["17850", "17850.0", "0017850"], "how a number is written", ["--as-number", "c"]),
        (["Peru", "Peru."], "spacing, a last period", None),
        (["Peru", "Ｐｅｒｕ"], "spacing, a last period", None),
    ],
)
@pytest.mark.parametrize("role", ["ids", "keys"])
def test_lookalikes_get_a_private_warning(cli, figures, save, cells, difference, option, role):
    path = save("c,other,v\n" + "".join(f"{cell},{n},1\n" for n, cell in enumerate(cells)))
    columns = ["--user=c"] if role == "ids" else ["--user=other", "--key=c"]
    command = ["aggregate", path, *columns, "--value=v", *EXACT]
    assert f"({PRIVATE}): some {role} differ only in {difference}" in cli(*command).stderr
    if option:
        assert option[0] in cli(*command).stderr
        assert "Warning" not in cli(*command, *option).stderr
        (joined,) = figures(path, *columns, "--value=v", *option).values()
        assert joined[0] == (1 if role == "ids" else len(cells))


def test_a_clean_file_gets_no_warning(cli, save):
    assert PRIVATE not in cli("aggregate", save(NOTES), *SHOPS, *EXACT).stderr


def test_public_keys_are_tidied_as_cells_are(figures, save):
    path = save("customer,country,year,amount\nAl,Perú,1,1\nAL,PERÚ,1,2\n")
    for keys in (["--public-key", " PerÚ"], ["--public-keys", save("country\nPerÚ\n", "keys.csv")]):
        assert figures(path, *COLUMNS, *keys, "--ignore-case") == {"perú": [1, 3]}


def test_public_keys_from_several_files_and_with_commas(figures, save):
    files = [save("country\nKorea, South\n", "a.csv"), save("country\nNorway\n", "b.csv")]
    found = figures(save(), *COLUMNS, *(f"--public-keys={file}" for file in files))
    assert found == {"Korea, South": [0, 0], "Norway": TRUE["Norway"]}


def test_a_public_key_that_cannot_match_is_refused(figures, refusal, save):
    assert "cannot match" in refusal(save(), *COLUMNS, "--public-key", " ")
    assert "cannot match" in refusal(save(), *COLUMNS, "--public-key=NA", "--missing=NA")
    assert "letter case" in refusal(save(), *COLUMNS, "--public-key=norway")
    assert "lists no key" in refusal(save(), *COLUMNS, "--public-keys", save("country\n", "k.csv"))
    by_pandas = [save("customer,country,amount\n1,7.0,1\n2,7.0,1\n3,,1\n"), *COLUMNS]
    assert "--as-number 'country'" in refusal(*by_pandas, "--public-key=7")
    assert figures(*by_pandas, "--public-key=7", "--as-number=country") == {"7": [2, 2]}


def test_a_point_that_may_mark_thousands_is_not_guessed_at(cli, figures, refusal, save):
    content = "user;v\na;1.234\nb;12\nc;2.000\n"
    columns = ["--user=user", "--value=v", "--bounds", 0, 10_000]
    assert "could mark thousands or decimals" in refusal(save(content), *columns)
    assert figures(save(content), *columns, "--thousands=.") == {"all": [3, 3246]}
    assert figures(save(content), *columns, "--decimal-point") == {"all": [3, 15.234]}
    assert "--thousands" in refusal(save(content), *columns, "--decimal-comma")
    assert "line 5" in refusal(save(content + "d;1.5\n"), *columns, "--thousands=.")
    tabs = save(content.replace(";", "\t"))
    assert "could mark thousands" in cli("aggregate", tabs, *EXACT, *columns).stderr


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("1.234,5", ["--thousands=."]),
        ("1,234.5", ["--thousands=,"]),
        ("1'234.5", ["--thousands='"]),
        ("1\u202f234,5", ["--thousands= ", "--decimal-comma"]),
    ],
)
def test_thousands(figures, save, cell, options):
    columns = ["--user=user", "--value=v", "--bounds", 0, 10_000]
    assert figures(save(f"user;v\na;{cell}\n"), *columns, *options) == {"all": [1, 1234.5]}


LONG = (ORDERS + "".join(f"{n},Peru,1,1\n" for n in range(30_000))).encode()
BAD = {
    "decimal comma": (ORDERS + '5,Peru,1,"4242,5"\n', [], "line 10 (row 9 below the header)"),
    "nan": (ORDERS + "4242,Peru,1,nan\n", [], "finite"),
    "overflow": (ORDERS + "5,Peru,1,1e4242\n", [], "finite"),
    "long row": (ORDERS + "4242,Peru,South,1,1\n", [], "line 10 has 5 cells"),
    "late long row": (LONG + b"4242,Peru,South,1,1\n", [], "line 30,010"),
    "other heading": (ORDERS.replace("country", "land"), [], "its columns are customer, land"),
    "no header": ("4242,Peru,1,1\n4242,Peru,1,1\n", [], "--skip"),
    "latin-1": ((ORDERS + "4242,é,1,1\n").encode("latin-1"), [], "--encoding"),
    "late latin-1": (LONG + b"4242,\xe9,1,1\n", [], "near line 30,010"),
    "utf-16": (ORDERS.encode("utf-16"), [], "--encoding"),
    "utf-16 with no mark": (NOTES.encode("utf-16-le"), [], "--encoding utf-16-le"),
    "unknown encoding": (ORDERS, ["--encoding", "base64"], "must name an encoding"),
    "spaces": (FULL_ROWS.replace(",", "  "), [], "--delimiter spaces"),
    "gap between spaces": (ORDERS.replace(",", "  "), ["--delimiter=spaces"], "line 7 has 3"),
    "cut short": (gzip.compress(LONG)[:-5000], [], "not a whole gzip file"),
    "json lines": ('{"customer": 4242, "country": "Peru", "amount": 1}\n' * 2, [], "is JSON"),
    "workbook": (b"PK\x03\x04\x14\x004242", [], "save the sheet as CSV"),
    "empty": ("", [], "empty"),
    "stray column": (ORDERS, ["--as-number=year"], "must be the --user or a --key"),
    "two marks": (ORDERS, ["--thousands=,", "--decimal-comma"], "must differ"),
}


@pytest.mark.parametrize(("content", "more", "cause"), BAD.values(), ids=BAD)
def test_a_bad_file_gets_its_cause_named_and_no_cell_shown(refusal, save, content, more, cause):
    assert cause in refusal(save(content), *COLUMNS, *more)
