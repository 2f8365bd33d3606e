"""scripts/api_reference.py, run as a command in a copy of the files that it reads."""

import re
import shutil
import sys

import pytest

from tests.languages.tours import output, shell
from tests.support.needs import ROOT, program

pytestmark = pytest.mark.system

AWKWARD = """\
syntax = "proto3";
package epsilond.v1;

// Pipes.
service PipeService {
  // Sends many.
  rpc Send(stream Pipe) returns (Pipe.Bend);
}

// First paragraph.
//
// Second, with a * b * c.
message Pipe {
  // A bend.
  message Bend {
    // A side.
    enum Side {
      SIDE_UNSPECIFIED = 0; // After the value.
    }
  }
  // Either |z| <b, over
  // two lines, or `a * b`.
  optional double width = 1;
  map<string, Bend> bends = 2;
  // One end.
  oneof end {
    // Open.
    bool open = 3;
  }
}
"""


@pytest.fixture
def checkout(tmp_path):
    program("buf")
    for folder in ("protos", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    (tmp_path / "docs").mkdir()
    return tmp_path


def generate(checkout, options=""):
    return shell(f"'{sys.executable}' scripts/api_reference.py {options}", checkout)


def page(checkout):
    output(generate(checkout))
    return (checkout / "docs/api.md").read_text()


def test_the_check_fails_once_a_comment_changes_and_writes_nothing(checkout):
    before = page(checkout)
    output(generate(checkout, "--check"))
    proto = checkout / "protos/epsilond/v1/spend.proto"
    proto.write_text(proto.read_text().replace("message Spend", "// New.\nmessage Spend"))
    done = generate(checkout, "--check")
    assert (done.returncode, "docs/api.md is stale" in done.stderr) == (1, True)
    assert (checkout / "docs/api.md").read_text() == before


def test_every_declaration_is_there_and_every_link_has_one_target(checkout):
    text = page(checkout)
    source = "".join(path.read_text() for path in checkout.glob("protos/**/*.proto"))
    source = re.sub(r"//.*", "", source)
    headings = re.findall(r"^### (.*)", text, re.MULTILINE)
    types = re.findall(r"\b(?:service|message|enum) (\w+) \{", source)
    assert sorted(heading.split(".")[-1] for heading in headings) == sorted(types)
    rows = re.findall(r"^\| (?:↳ )?`(\w+)`", text, re.MULTILINE)
    members = re.findall(r"(\w+) = \d+", source) + re.findall(r"\b(?:rpc|oneof) (\w+)", source)
    assert sorted(rows) == sorted(members)
    anchors = [re.sub(r"\W", "", h).lower() for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)]
    assert {anchors.count(target) for target in re.findall(r"\]\(#(\w+)\)", text)} == {1}


def test_comments_stay_with_their_declarations_and_stay_text(checkout):
    (checkout / "protos/epsilond/v1/pipe.proto").write_text(AWKWARD)
    text = page(checkout)
    for expected in [
        "| `Send` | stream of [Pipe](#pipe) | [Pipe.Bend](#pipebend) | Sends many. |",
        "### Pipe\n\nFirst paragraph.\n\nSecond, with a \\* b \\* c.\n",
        r"| `width` | optional double | Either \|z\| \<b, over two lines, or `a * b`. |",
        "| `bends` | map of string to [Pipe.Bend](#pipebend) |  |",
        "| `end` | one of | One end. |\n| ↳ `open` | bool | Open. |",
        "### Pipe.Bend.Side\n\nA side.",
        "| `SIDE_UNSPECIFIED` | 0 | After the value. |",
    ]:
        assert expected in text
