"""Programs and plugins of each release, against today's server and today's code."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import epsilond
from epsilond import Client, Mechanism
from tests import test_docs
from tests.compatibility import sdk_tour
from tests.compatibility.releases import python
from tests.support import needs, plugins
from tests.support.serving import ANY_PORT, Server

pytestmark = pytest.mark.system

CALLERS = """
[admin]
role = "admin"
tokens = ["{admin}"]
budgets = ["*"]

[guest]
tokens = ["{guest}"]
"""


@pytest.fixture
def servers(tmp_path):
    (callers := tmp_path / "callers.toml").write_text(CALLERS.format(**sdk_tour.TOKENS))
    with (
        Server(metrics_listen=ANY_PORT) as server,
        Server(callers_file=callers, require_budget=True, keep_answers_seconds=1e-6) as guarded,
    ):
        yield server, guarded


def test_a_released_sdk_makes_every_call_to_todays_server(release, servers):
    sdk = release.tree / "client"
    start = "import tests.compatibility.old_numpy\n" if release.version == "0.1.0" else ""
    start += f"import runpy; runpy.run_module({sdk_tour.__name__!r}, run_name='__main__')"
    python("-c", start, sdk, *(server.address for server in servers), first_on_path=[sdk])

    protos = "".join(path.read_text() for path in release.tree.glob("protos/**/*.proto"))
    rpcs = set(re.findall(r"^\s*rpc (\w+)", protos, re.MULTILINE))
    answered = {
        sample.labels["method"].rpartition("/")[2]
        for sample in servers[0].samples()
        if sample.labels.get("outcome") == "OK"
    }
    assert rpcs
    assert rpcs - answered == set()


def test_the_same_program_runs_on_todays_sdk(servers):
    sdk = Path(epsilond.__file__).parent
    python("-m", sdk_tour.__name__, sdk, *(server.address for server in servers))


def test_a_released_readme_runs(release, tmp_path, monkeypatch):
    readme = release.tree / "README.md"
    assert {language for language, _ in test_docs.examples(readme)} == {"python", "sh"}
    test_docs.test_the_examples_run(readme, tmp_path, monkeypatch)


def test_a_released_example_plugin_is_served_and_passes_its_checks(release, tmp_path, monkeypatch):
    source = release.tree / "examples/plugin"
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    plugins.declare(tmp_path, project["entry-points"])
    printed = python(
        "-m", "epsilond", "check", "bounded_laplace", "--json", first_on_path=[tmp_path, source]
    )
    assert {check["passed"] for check in json.loads(printed)} == {True}

    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{source}")
    noise = Mechanism(
        "bounded_laplace", epsilon=1, delta=1e-6, l0_sensitivity=1, linf_sensitivity=1
    )
    with Client.embedded() as dp:
        assert 0 < abs(dp.noise.add_ints([0] * 1000, noise).values).max() <= 15


def buf_breaking(tree, against):
    installed = needs.ROOT / ".tools/conda/bin/buf"
    buf = installed if installed.exists() else needs.program("buf")
    command = [buf, "breaking", "--against", against]
    return subprocess.run(command, cwd=tree, capture_output=True, text=True)


def test_the_protos_have_no_breaking_change(release):
    done = buf_breaking(needs.ROOT, release.tree)
    assert done.returncode == 0, done.stdout + done.stderr


def test_buf_would_notice_a_renumbered_field(release, tmp_path):
    shutil.copy(needs.ROOT / "buf.yaml", tmp_path)
    spend = shutil.copytree(needs.ROOT / "protos", tmp_path / "protos") / "epsilond/v1/spend.proto"
    spend.write_text(spend.read_text().replace("budget = 1", "budget = 99"))
    done = buf_breaking(tmp_path, release.tree)
    assert done.returncode != 0
    assert '"budget"' in done.stdout
