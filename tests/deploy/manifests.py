"""Renders deploy/ with the real Kustomize and Helm."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support import needs

KUSTOMIZE = needs.ROOT / "deploy/kustomize"
CHART = needs.ROOT / "deploy/helm/epsilond"
REQUIRED_VALUES = {
    "image": {"repository": "registry.invalid/epsilond"},
    "ledger": {"secretName": "epsilond"},
    "callers": {"secretName": "epsilond"},
    "tls": {"secretName": "epsilond-tls"},
}


class Refused(Exception):
    """A tool failed. The text is what it said."""


def tool(name):
    installed = needs.ROOT / ".tools/conda/bin" / name
    return str(installed) if installed.exists() else needs.program(name)


def run(name, *arguments, input=None, kubeconfig=os.devnull):
    """Runs a tool that sees no cluster but `kubeconfig`'s, and none of the user's settings."""
    explicit = [] if name == "kustomize" else [f"--kubeconfig={kubeconfig}"]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [tool(name), *explicit, *map(str, arguments)],
            input=input,
            capture_output=True,
            text=True,
            env={"HOME": home, "PATH": os.defpath},
        )
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout


def _documents(text):
    return [document for document in yaml.safe_load_all(text) if document]


def build(folder):
    return _documents(run("kustomize", "build", folder))


def example(name):
    return build(KUSTOMIZE / "examples" / name)


def with_component(component, *resources):
    """What a user gets who copies deploy/kustomize beside `resources` and names the component."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(KUSTOMIZE, folder / "epsilond")
        (folder / "app.yaml").write_text(yaml.safe_dump_all(resources))
        kustomization = {"resources": ["app.yaml"], "components": [f"epsilond/{component}"]}
        (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        return build(folder)


def values(**changes):
    """The required values with `changes`, as the text of a values file."""
    merged = {key: given | changes.pop(key, {}) for key, given in REQUIRED_VALUES.items()}
    return json.dumps(merged | changes)


def chart(**changes):
    text = run("helm", "template", "epsilond", CHART, "--values=-", input=values(**changes))
    return _documents(text)


def only(kind, documents):
    (found,) = [document for document in documents if document["kind"] == kind]
    return found


def pod_spec(workload):
    spec = workload["spec"].get("jobTemplate", workload)["spec"]
    return spec["template"]["spec"]


def image_variables():
    dockerfile = (needs.ROOT / "deploy/Dockerfile").read_text()
    return dict(re.findall(r"^ENV (\w+)=(.*)$", dockerfile, re.MULTILINE))


def mebibytes(quantity):
    return int(quantity[:-2]) * {"Mi": 1, "Gi": 1024}[quantity[-2:]]
