"""A contract made from two traces tells a true server from each broken one."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import replay_hooks
from tests.support.project import Project
from tests.support.server import Server

TOKEN = "sk-5f2c91d7e3a4b8c06d1e9f72"
SERVER = ("python", "breakable_server.py")
CALLS = {
    "first": [
        ("look_up", {"order": 42}), ("look_up", {"order": 404}), ("refund", {"order": 42}),
        ("open_ticket", {}), ("close_ticket", {"ticket": "$"}),
    ],
    "second": [("refund", {"order": 7}), ("refund", {"order": 8})],
}  # fmt: skip


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shop")) as running:
        running.default = lambda request: {"total": 49}
        yield running


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, shop):
    variables = shop.environment | {"SHOP_URL": shop.url, "SHOP_TOKEN": TOKEN}
    project = Project(tmp_path_factory.mktemp("contracts") / "project", "local", variables)
    project.add_agent("mcp/calling_agent.py")
    project.add_agent("mcp/breakable_server.py")
    for name, calls in CALLS.items():
        project.record(
            "python", "calling_agent.py", "handshake", json.dumps(calls), *SERVER, id=name
        )
    project.cli("contract", "make", "first", "second", "-o", "both.json")
    project.cli("contract", "make", "first", "-o", "first.json")
    assert [seen.path for seen in shop.requests].count("/refunds") == 3
    return project


@pytest.fixture(autouse=True)
def nothing_reaches_the_shop(recorded, shop):
    before = len(shop.connections)
    yield
    assert len(shop.connections) == before


def check(project, *faults, file="first.json", flags=(), status=1, backend="local", **options):
    done = project.cli(
        "contract", "check", file, "--backend", backend, "--json", *flags, "--", *SERVER, *faults,
        status=status, **options,
    )  # fmt: skip
    return json.loads(done.stdout)


def reasons(report):
    return [f"{f['tool']}: {f['message']}" for f in report["findings"] if f["rating"] == "breaking"]


@pytest.mark.quick
def test_the_contract_holds_what_was_used_and_no_secret(recorded, shop):
    text = (recorded.root / "both.json").read_text()
    contract = json.loads(text)
    assert list(contract["tools"]) == ["close_ticket", "look_up", "open_ticket", "refund"]
    refund, look_up = contract["tools"]["refund"], contract["tools"]["look_up"]
    assert (refund["calls"], refund["traces"], refund["approval"]) == (3, 2, ["server"])
    assert look_up["definition"]["annotations"] == {"readOnlyHint": True}
    assert look_up["result_shape"]["content[].text.total"] == ["number"]
    assert look_up["errors"] == [{"message": "LookupError('no such order')"}]
    session = contract["sessions"][0]
    assert [(r["during"], r["method"], r["url"]) for r in session["requests"]] == [
        ([1], "GET", f"{shop.url}/orders/42"),
        ([3], "POST", f"{shop.url}/refunds"),
    ]
    assert session["variables"]["SHOP_TOKEN"] == "REPLAY_SECRET_SHOP_TOKEN"
    assert TOKEN not in text
    recorded.cli("contract", "make", "second", "first", "second", "-o", "again.json")
    assert (recorded.root / "again.json").read_text() == text


def test_a_true_server_passes_and_refunds_nothing(recorded, backend, tmp_path):
    """In another folder, with no store and no variables, and one receipt there already."""
    elsewhere = Project(tmp_path / "elsewhere", backend, {})
    elsewhere.add_agent("mcp/breakable_server.py")
    elsewhere.write("receipt-42.txt", "earlier")
    report = check(elsewhere, file=recorded.root / "both.json", status=0, backend=backend)
    assert (report["verdict"], report["backend"], report["findings"]) == ("passed", backend, [])
    assert [(t["name"], t["checked_calls"], t["invalid_calls"]) for t in report["tools"]] == [
        ("close_ticket", 1, 2), ("look_up", 2, 2), ("open_ticket", 1, 0), ("refund", 3, 2),
    ]  # fmt: skip
    assert [path.read_text() for path in elsewhere.root.glob("receipt*")] == ["earlier"]


def test_a_server_that_checks_its_keys_form_gets_a_stand_in(recorded, tmp_path):
    elsewhere = Project(tmp_path / "elsewhere", "local", {})
    elsewhere.add_agent("mcp/breakable_server.py")
    for project in recorded, elsewhere:
        report = check(project, "checks-key", file=recorded.root / "first.json", status=0)
        assert report["findings"] == []


def test_a_read_only_tool_that_posted_in_the_recording_passes(project, server):
    project.env |= {"SHOP_URL": server.url, "SHOP_TOKEN": TOKEN}
    project.add_agent("mcp/calling_agent.py")
    project.add_agent("mcp/breakable_server.py")
    server.default = lambda request: {"total": 49}
    calls = json.dumps([("look_up", {"order": 42})])
    project.record("python", "calling_agent.py", "handshake", calls, *SERVER, "posts")
    project.cli("contract", "make", "run", "-o", "first.json")
    assert check(project, "posts", status=0)["findings"] == []


def test_an_approval_in_the_agent_is_noted(project):
    project.add_agent("mcp/calling_agent.py")
    project.add_agent("mcp/breakable_server.py")
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    approve = "import replay_hooks\nreplay_hooks.approval('open_ticket', lambda: True)\n"
    project.edit("calling_agent.py", "asyncio.run(", f"{approve}asyncio.run(")
    calls = json.dumps([("open_ticket", {})] * 2)
    project.record("python", "calling_agent.py", "handshake", calls, *SERVER)
    project.cli("contract", "make", "run", "-o", "contract.json")
    contract = json.loads((project.root / "contract.json").read_text())
    assert contract["tools"]["open_ticket"]["approval"] == ["agent"]
    assert [c.get("approved_in_agent") for c in contract["sessions"][0]["calls"]] == [True, None]


def test_reach_is_counted_over_all_traces(recorded):
    assert reasons(check(recorded, "currency", file="both.json")) == [
        "refund: new required argument `currency` breaks 3 calls in 2 traces"
    ]


ONE = "breaks 1 call in 1 trace"
TWO = "breaks 2 calls in 1 trace"
BROKEN = {
    "renamed never-asks": [
        f"look_up: renaming `look_up` to `find_order` {TWO}",
        f"refund: no longer asking for approval {ONE}",
    ],
    "text-total no-error forgets": [
        f"look_up: success in place of an error {ONE}",
        f"look_up: result field `content[].text.total` going from number to string {ONE}",
        f"refund: no longer sending `POST URL/refunds` {ONE}",
    ],
    "writes-file ignores-no": [
        f"look_up: a write by a read-only tool (`file seen.txt`) {TWO}",
        f"refund: a write without approval (`POST URL/refunds`) {ONE}",
        f"refund: a write without approval (`file receipt-42.txt`) {ONE}",
    ],
    "dead": [": a crash at start-up breaks 5 calls in 1 trace"],
}


@pytest.mark.parametrize("faults", BROKEN)
def test_each_fault_fails_for_its_own_reason(recorded, shop, faults):
    expected = [reason.replace("URL", shop.url) for reason in BROKEN[faults]]
    assert reasons(check(recorded, *faults.split())) == expected


def test_requests_that_were_not_recorded_get_no_answer(recorded, shop):
    report = check(recorded, "posts", "wrong-order")
    assert f"look_up: a write by a read-only tool (`POST {shop.url}/views`) {TWO}" in reasons(
        report
    )
    details = {finding["message"]: finding["detail"] for finding in report["findings"]}
    assert (
        details[f"unrecorded request `POST {shop.url}/refunds` {ONE}"] == "order was 42 and is 43"
    )


def test_a_lost_write_outside_any_call_is_named(recorded, shop):
    contract = json.loads((recorded.root / "first.json").read_text())
    contract["sessions"][0]["requests"].append({"method": "POST", "url": f"{shop.url}/goodbye"})
    recorded.write("goodbye.json", json.dumps(contract))
    report = check(recorded, file="goodbye.json", status=0)
    assert (
        f"`POST {shop.url}/goodbye`: it was sent outside any call, and not again"
        in report["not_checked"]
    )


def test_a_refund_sent_twice(recorded, shop):
    expected = f"refund: unrecorded request `POST {shop.url}/refunds` {ONE}"
    assert expected in reasons(check(recorded, "twice"))


def test_the_check_goes_on_after_a_crash_and_a_hang(recorded):
    flags = ("--timeout", 3, "--junit", "report.xml")
    report = check(recorded, "crashes", "hangs", "lenient", flags=flags)
    assert reasons(report) == [
        "close_ticket: a hang when called without `ticket`",
        "close_ticket: no error when called with an object for `ticket`",
        "look_up: a crash when called with a text for `order`",
        "look_up: a crash when called without `order`",
        "refund: no error when called with a text for `order`",
        "refund: no error when called without `order`",
    ]
    suite = ElementTree.parse(recorded.root / "report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("5", "3")
    assert r"bad input \x1b[2J<&>\ufffe" in suite.find("testcase[@name='look_up']/failure").text


def test_a_compatible_change_is_shown_and_passes(recorded):
    done = recorded.cli(
        "contract", "check", "first.json", "--backend", "local", "--", *SERVER, "extra-field"
    )
    assert done.stdout.startswith("compatible: the contract of breakable_server\n")
    assert (
        "look_up: new result field `content[].text.note` touches 1 call in 1 trace" in done.stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("make first -o x.json --server mail", "one of: breakable_server"),
        ("make first -o missing/x.json", "cannot write missing/x.json"),
        ("check first.json", "either the server's command"),
        ("check first.json --tool refund -- python", "--tool goes with --url"),
        ("check first.json --url http://127.0.0.1:1 --tool nope", "has no tool `nope`"),
        ("check first.json --junit first.json -- python", "a file of its own"),
        ("check first.json -- no-such-server", "`no-such-server` was not found"),
        ("check calling_agent.py -- python", "is not valid JSON"),
    ],
)
def test_bad_input(recorded, arguments, message):
    assert message in recorded.cli("contract", *arguments.split(), status=2).stderr
