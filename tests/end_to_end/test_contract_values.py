"""A contract holds a server to its results' values and to the files that it writes, anywhere."""

import json
import re
import tempfile

import pytest

from tests.support.project import Project

CALLS = [("total", {}), ("refund", {}), ("close", {"ticket": "$"})]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("values") / "project", "local", {})
    project.add_agent("mcp/calling_agent.py")
    project.add_agent("mcp/filing_server.py")
    project.write("../home/.shop/history.txt", "an earlier refund\n")
    # The agent takes its time, and a check does not. It also keeps what it was told.
    project.edit("calling_agent.py", "            last = ", """\
            await asyncio.sleep(1)
            print(result, file=open("told.txt", "a")) if name == "close" else None
            last = """)  # fmt: skip
    with tempfile.TemporaryDirectory(dir="/tmp") as project.scratch:
        project.server = "python", "filing_server.py", project.scratch
        project.record(
            "python", "calling_agent.py", "handshake", json.dumps(CALLS), *project.server
        )
    project.cli("contract", "make", "run", "-o", "contract.json")
    return project


def check(project, *faults, flags=(), status=1, server=None):
    command = "--backend", "local", "--json", *flags, "--", *(server or project.server), *faults
    done = project.cli("contract", "check", "contract.json", *command, status=status)
    return json.loads(done.stdout)


def reasons(project, report):
    home = re.escape(project.env["HOME"])
    found = (f"{f['tool']}: {f['message'].partition(' breaks')[0]}" for f in report["findings"])
    named = (re.sub(home, "~", text).replace(project.scratch, "/tmp") for text in found)
    return {re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", text) for text in named}


def test_made_up_ids_and_times_pass_in_another_folder_and_home(recorded, tmp_path):
    assert recorded.replay()["divergences"] == []
    elsewhere = Project(tmp_path / "elsewhere", "local", {})
    elsewhere.add_agent("mcp/filing_server.py")
    elsewhere.write("contract.json", (recorded.root / "contract.json").read_text())
    for project in recorded, elsewhere:
        report = check(project, status=0, server=recorded.server)
        assert (report["verdict"], report["findings"]) == ("passed", [])
    assert list((tmp_path / "home").glob(".shop")) == []


def test_a_token_that_the_server_saves_at_home_is_not_stored(recorded):
    token = json.loads((recorded.root / "../home/.shop/login.json").read_text())["access_token"]
    contract = (recorded.root / "contract.json").read_text()
    assert ("login.json" in contract, token in contract) == (True, False)


def test_changed_values_break_it(recorded):
    report = check(recorded, "hundredfold", "amount", "message")
    assert reasons(recorded, report) == {
        "total: another value at `content[].text.lines[].total`",
        "refund: other content in `receipts.zip`",
        "refund: other content in `~/.shop/history.txt`",
        "refund: other content in `~/.shop/shop.db`",
        "close: a changed error message",
    }
    details = "\n".join(finding["detail"] for finding in report["findings"])
    assert "result.content[0].text.lines[0].total was 49 and is 4900" in details
    assert '.refunds["row 1"].amount was 10 and is 9999' in details
    assert '["receipt.json"].amount was 10 and is 9999' in details


def test_a_file_more_or_less_breaks_it_wherever_it_lies(recorded):
    assert reasons(
        recorded, check(recorded, "forgets", "litters", "keeps-lock", "reads-write")
    ) == {
        "total: a write by a read-only tool (`file ~/.shop/seen.txt`)",
        "refund: no longer writing `receipt-ID.txt`",
        "refund: no longer writing `/tmp/export.csv`",
        "refund: no longer writing `.cache`",
        "refund: no longer writing `.cache/last`",
        "refund: newly writing `/tmp/copy.csv`",
        "close: no longer removing `/tmp/lock`",
    }


def test_shape_alone_is_an_option(recorded):
    report = check(recorded, "hundredfold", "forgets", flags=["--shape-only"], status=0)
    assert report["findings"] == []
    assert "the values in results and files: --shape-only was given" in report["not_checked"]


def test_a_rule_spares_only_its_own_file(recorded):
    rule = f"[[match.ignore]]\njson_path = 'files[\"{recorded.scratch}/copy.csv\"]'"
    recorded.write("replay.toml", rule)
    try:
        report = check(recorded, "litters", "float")
    finally:
        recorded.write("replay.toml", "")
    assert reasons(recorded, report) == {"total: another value at `content[].text.lines[].total`"}
