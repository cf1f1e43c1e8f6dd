"""What a release has signed verifies in every later one. The fixtures never change.

`run` was signed, replayed as `again`, named in the report, and then had a name erased.
"""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from replay_runner.cli.main import commands

FIXTURE = Path(__file__).parents[2] / "fixtures" / "signed-1"
SIGNER = "cf663a1fa16481a79d8f6d8047360b1c"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "signed")


def verified(copy, *flags):
    arguments = ["--key", str(copy / "key.pub"), "--json", *map(str, flags)]
    done = CliRunner().invoke(commands(), ["verify", *arguments], env={"REPLAY_STORE": str(copy)})
    return done.exit_code, json.loads(done.stdout)


def test_the_traces_verify_and_not_without_the_erasures_signature(copy):
    status, document = verified(copy)
    found = {trace["id"]: trace["signed_by"] for trace in document["traces"]}
    assert (status, found) == (0, {"again": [SIGNER], "run": [SIGNER]})
    signatures = copy / "traces/run/signatures.jsonl"
    signatures.write_text(signatures.read_text().splitlines()[0])
    status, document = verified(copy, "run")
    assert status == 1 and "erasure at entry 5 is not signed" in document["traces"][0]["problem"]


def test_the_report_verifies_and_not_with_another_verdict(copy):
    report = copy / "report.json"
    status, document = verified(copy, "--report", report)
    said = document["report"]
    assert (status, said["verdict"], said["absent"]) == (0, "diverged", [])
    report.write_text(report.read_text().replace('"diverged"', '"identical"'))
    assert verified(copy, "--report", report)[0] == 1
