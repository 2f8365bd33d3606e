"""What docs/other-languages.md tells people to type, and the errors that it lists."""

import json
import re

import pytest

from epsilond import EmbeddedServer, errors
from epsilond.wire.status import to_status
from tests.languages.tours import TOOLS, commands, output, shell, shell_blocks
from tests.support.needs import ROOT, program

PAGE = ROOT / "docs/other-languages.md"


@pytest.mark.parametrize("language", TOOLS)
def test_the_commands_are_those_that_the_tests_run(language):
    assert f"`{' && '.join(commands(language))}`" in PAGE.read_text()


def test_every_reason_is_listed_with_its_status_code():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type)]
    statuses = [to_status(kind("")) for kind in kinds if issubclass(kind, errors.EpsilondError)]
    listed = re.findall(r"^\| `([A-Z_]+)` \| `([A-Z_]+)` \|", PAGE.read_text(), re.MULTILINE)
    assert set(listed) == {(detail.reason, code.name) for code, detail in statuses}


@pytest.mark.system
def test_the_grpcurl_lines_do_what_the_page_says():
    program("grpcurl")
    blocks = [block for block in shell_blocks(PAGE) if block.startswith("grpcurl")]
    look_around, add_noise, price, create, spend = blocks
    with EmbeddedServer() as server:

        def run(block):
            return shell(f"set -e\n{block}", EPSILOND_ADDRESS=server.address)

        def answer(block):
            return json.loads(output(run(block)))

        assert {"epsilond.v1.NoiseService", '"SERVING"'} <= set(output(run(look_around)).split())

        # Laplace noise of scale 1 rounds to 22 or more in size with probability e^-21.5 = 5e-10.
        noisy = answer(add_noise)["ints"]["values"]
        for text, count in zip(noisy, [120, 1_234_567_890_123_456_789], strict=True):
            assert abs(int(text) - count) < 22

        statement = answer(price)
        assert (statement["steps"], statement["example"]["poisson_unbounded"]) == ("14063", False)

        assert answer(create)["budget"]["remaining"]["epsilon"] == "1"
        first = answer(spend)
        assert "replayed" not in first
        assert answer(spend) == first | {"replayed": True}
        refused = run(spend.replace("january", "february"))
        assert refused.returncode != 0
        assert '"reason": "BUDGET_EXHAUSTED"' in refused.stderr
