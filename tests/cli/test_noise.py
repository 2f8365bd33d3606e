import json
import math

import pytest

UNIT = ["--l0", 1, "--linf", 1]
EXACT = ["--epsilon", 1000, *UNIT]


def test_noise_takes_arguments_of_any_sign_and_size(cli):
    result = cli("noise", *EXACT, "--integer", -3, 2**62 + 1, "1e3")
    assert result.stdout == f"-3\n{2**62 + 1}\n1000\n"


@pytest.mark.parametrize("text", [b"1\n2\n", b"\xef\xbb\xbf1\r\n\r\n 2.0 \r\n\r\n", b"+1\n2"])
def test_noise_reads_lines_as_people_save_them(cli, text):
    result = cli("noise", *EXACT, "--integer", "--json", input=text)
    assert json.loads(result.stdout) == {"values": [1, 2], "replayed": False}


@pytest.mark.parametrize("line", ["4242,5", "4242 5", "count4242", "4242.5", "nan"])
def test_a_bad_line_is_named_and_not_shown(cli, line):
    result = cli("noise", *EXACT, "--integer", input=f"1\n\n{line}\n")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: line 3: must be")
    assert "4242" not in result.stderr


@pytest.mark.parametrize("sensitivity", ["--linf", "--l2"])
def test_a_value_whose_rounding_would_stretch_the_sensitivity_is_refused(cli, sensitivity):
    command = ["noise", "--mechanism", "gaussian", "--rho", 1, "--l0", 1, sensitivity, 0.01]
    assert "too large beside the sensitivity" in cli(*command, "1000000000000000.06").stderr
    assert cli(*command, "1000000000000000.125", "1000000.06").exit_code == 0


def test_a_misspelt_option_is_not_taken_for_a_value(cli):
    result = cli("noise", *EXACT, "--budgt", "sales", 1)
    assert result.exit_code == 2
    assert "--budgt" in result.stderr


def test_a_refusal_from_the_server_names_the_field(cli):
    result = cli("noise", *EXACT, "--delta", 1e-6, 1)
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: mechanism.delta: must be 0")


def test_threshold_works_in_both_directions(cli):
    mechanism = ["--epsilon", math.log(3), *UNIT, "--integer"]
    assert cli("threshold", *mechanism, "--threshold-delta", 0.056).stdout == "4\n"
    answer = json.loads(cli("threshold", *mechanism, "--threshold", 3, "--json").stdout)
    assert answer == {"threshold_delta": pytest.approx(3**-1.5 / 2)}
    assert cli("threshold", *mechanism).exit_code == 2


def test_interval_prints_both_ends(cli):
    result = cli("interval", "--epsilon", 0.1, *UNIT, "--alpha", 0.1, "--integer", 0, 100)
    assert result.stdout == "-23 23\n77 123\n"


def test_backends_lists_every_kind(cli):
    listed = {(b["kind"], b["name"]) for b in json.loads(cli("backends", "--json").stdout)}
    assert {("mechanism", "laplace"), ("accountant", "rdp"), ("ledger", "sqlite")} <= listed
    assert "Laplace noise for pure epsilon-DP" in cli("backends").stdout


def test_gaussian_noise_takes_rho_and_an_l2_sensitivity(cli):
    arguments = ["--mechanism", "gaussian", "--rho", 0.5, "--l0", 100, "--l2", 3]
    lower, upper = map(float, cli("interval", *arguments, 0).stdout.split())
    assert (lower, upper) == pytest.approx((-3 * 1.959964, 3 * 1.959964))
