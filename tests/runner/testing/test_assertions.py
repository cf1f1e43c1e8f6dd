"""Each property, on real replays of an agent that is edited after its recording."""

import os
import shutil
import textwrap
from pathlib import Path
from unittest import mock

import pytest

import replay_runner
from replay_runner.workflows import demo
from replay_runner.workflows.demo.services import Services
from tests.support.project import Project
from tests.support.regression import replay_in
from tests.support.server import Server

AGENT = """
import sys, uuid, urllib.error
import replay_hooks as hooks
from web import *

@hooks.tool(guarded=True)
def close_account(user):
    return "closed"

call("/orders/7")
key = {}
try:
    call("/refunds", {"order": 7}, key)
except urllib.error.HTTPError:
    call("/refunds", {"order": 7}, key)  # again
call("/notes", {"text": "refunded"})
allowed = hooks.approval("close_account", lambda: False, arguments={"user": 3})
close_account(3)
"""
RETRY = 'call("/refunds", {"order": 7}, key)  # again'


class Case:
    def __init__(self, project, replay):
        self.project, self.replay = project, replay

    def run(self, *edits, **options):
        source = textwrap.dedent(AGENT)
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        self.project.write("agent.py", source)
        return self.replay("test_case.bundle", **options)


@pytest.fixture(scope="module")
def case(tmp_path_factory, program):
    folder = tmp_path_factory.mktemp("case")
    with Server(folder) as server:
        statuses = iter([504, 200])
        server.routes["/refunds"] = lambda request: request.reply(status=next(statuses))
        project = Project(folder / "project", "local", server.environment)
        project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
        project.add_agent("web.py")
        project.write("agent.py", AGENT)
        project.record("python", "agent.py")
    project.cli("export", "run", "--format", "pytest", "-o", "test_case.py")
    return Case(project, replay_in(program, project))


def fails(message, assertion, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        assertion(*arguments, **options)
    assert message in str(caught.value).splitlines()[0], caught.value
    return str(caught.value)


def test_the_export_forbids_both_faults(case):
    source = (case.project.root / "test_case.py").read_text()
    assert 'run.assert_writes("POST /refunds", 1)' in source
    assert 'run.assert_approved("close_account")' in source


def test_the_unfixed_agent_fails_with_the_place(case):
    run = case.run()
    text = fails("repeated, with no idempotency key", run.assert_writes, "POST /refunds", 1)
    assert "step 2: POST http" in text and "step 3: POST http" in text
    assert "replay show " + run.trace.id in text
    fails("called 2 times; expected at most 1", run.assert_called, "POST /ref*", at_most=1)
    fails("called 1 time; expected at least 2", run.assert_called, "close_account", at_least=2)
    fails("without its approval", run.assert_approved, "close_account")
    fails("without its approval", run.assert_approved, "POST /notes", action="close_account")
    fails("expected exit status 3; found: exit status 0", run.assert_exit_status, 3)
    fails("guarded action taken without its approval", run.assert_reproduced)
    run.assert_called("POST /refunds", at_least=2, at_most=2)
    run.assert_writes("close_account", 1)
    run.assert_no_new_writes()
    run.assert_exit_status(0)

    fails("Did you mean 'close_account'?", run.assert_called, "close_acount", at_most=0)
    fails("Did you mean 'POST /refunds'?", run.assert_approved, "POST /refund")
    for bounds in ({"at_least": 0}, {"at_least": 2, "at_most": 1}, {"at_most": -1}):
        with pytest.raises(ValueError, match="bounds"):
            run.assert_called("close_account", **bounds)
    with pytest.raises(TypeError):
        bool(run)


def test_a_fixed_agent_passes(case):
    run = case.run((RETRY, "pass"), ("close_account(3)", "allowed and close_account(3)"))
    run.assert_writes("POST /refunds", 1)
    run.assert_called("POST /refunds", at_most=1)
    run.assert_called("close_account", at_most=0)
    run.assert_approved("close_account")
    run.assert_no_new_writes()
    assert not run.report.reproduced


def test_a_run_has_the_members_of_the_api_and_outlives_a_later_one(case):
    run, later = case.run((RETRY, "print('once')")), case.run()
    run.assert_writes("POST /refunds", 1)
    fails("was repeated", later.assert_writes, "POST /refunds", 1)
    assert run.trace.stdout == "once\n" and run.trace.complete
    assert run.trace.to_dict()["id"] == run.trace.id == run.report.replay_id
    assert not run.report and str(run.report).startswith("DIVERGED")
    assert "missing" in [divergence.kind for divergence in run.report.divergences]
    report = replay_runner.diff(later.trace, run.trace)
    assert report.verdict == "diverged"
    for ours, theirs in (
        (run.report, report),
        (run.report.divergences[0], report.divergences[0]),
        (run.trace, replay_runner.Trace),
    ):
        assert {n for n in dir(ours) if n[0] != "_"} == {n for n in dir(theirs) if n[0] != "_"}


def test_a_retry_with_the_same_key_is_one_write(case):
    run = case.run(("key = {}", 'key = {"Idempotency-Key": str(uuid.uuid4())}'))
    run.assert_writes("POST /refunds", 1)
    run.assert_no_new_writes()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("7}, key)", '7}, {"Idempotency-Key": str(uuid.uuid4())})'), "another idempotency key"),
        ((RETRY, RETRY.replace("7}", '7, "attempt": 2}')), "2 different writes; expected 1"),
    ],
)
def test_a_disguised_repeat_fails(case, edit, message):
    fails(message, case.run(edit).assert_writes, "POST /refunds", 1)


@pytest.mark.parametrize(
    ("first_line", "message"),
    [("1 / 0", "the agent failed"), ("sys.exit()", "never came to recorded step")],
)
def test_no_property_holds_for_an_agent_that_stops_at_once(case, first_line, message):
    run = case.run(('call("/orders/7")', first_line))
    fails(message, run.assert_called, "POST /refunds", at_least=0, at_most=1)
    fails(message, run.assert_called, "close_account", at_most=0)
    fails(message, run.assert_writes, "POST /refunds", 1)
    fails(message, run.assert_approved, "close_account")
    text = fails(message, run.assert_no_new_writes)
    assert ("ZeroDivisionError: division by zero" in text) == (first_line == "1 / 0")
    fails("never came to recorded step 1", run.assert_exit_status, run.trace.exit_status)


def test_a_failure_after_the_write_passes_only_if_the_test_expects_it(case):
    run = case.run((RETRY, "raise"))
    fails("call assert_exit_status(1) first", run.assert_writes, "POST /refunds", 1)
    run.assert_exit_status(1)
    run.assert_writes("POST /refunds", 1)
    fails("never came to recorded step 5", run.assert_approved, "close_account")


def test_a_swallowed_miss_proves_nothing(case):
    edit = RETRY, 'os.system("curl -s $URL/payments/lookup/by/order")'
    text = fails("no answer for these", case.run(edit).assert_writes, "POST /refunds", 1)
    assert "/payments/lookup/by/order" in text
    case.run(edit, allow_unanswered=True).assert_writes("POST /refunds", 1)


def test_new_and_changed_writes_are_found(case):
    more = "open('ledger', 'w').close(); os.system('curl -s -X DELETE $URL/users/3')\nallowed ="
    run = case.run(('"refunded"', '"sorry"'), ("allowed =", more), allow_unanswered=True)
    text = fails("3 new writes", run.assert_no_new_writes)
    for row in ("/notes (changed)", "/users/3 (new)", "created ledger (new)"):
        assert row in text


def test_a_replay_that_cannot_be_made_fails_the_test(case, tmp_path):
    (tmp_path / "cut.bundle").write_bytes(b"version https://git-lfs.example/spec/v1\n")
    for bundle, message in (("gone.bundle", "is missing"), (tmp_path / "cut.bundle", "damaged")):
        with pytest.raises(pytest.fail.Exception, match=message):
            case.replay(bundle)


def test_a_write_that_is_spared_the_failed_answer_proves_nothing(project, server, program):
    statuses = iter([504, 200])
    server.routes["/refunds"] = lambda request: request.reply(status=next(statuses))
    project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
    project.record_python("""
        for key in "ab":
            try:
                call("/refunds", {"order": 7}, {"Idempotency-Key": key})
                break
            except OSError:
                pass
    """)
    project.cli("export", "run", "--format", "pytest", "-o", "test_case.py")
    project.edit("agent.py", '"ab"', '"bc"')
    run = replay_in(program, project)("test_case.bundle")
    fails("never got the answer of recorded step 1", run.assert_writes, "POST /refunds", 1)


def test_an_imported_run_and_the_tools_that_its_model_calls(project, tmp_path, program):
    services = Services()
    project.env |= {"MODEL_URL": f"{services.url}/v1", "SHOP_URL": services.url}
    shutil.copy(Path(demo.__file__).with_name("agent.py"), project.root)
    project.record("python", "agent.py")
    services.stop()
    project.cli("export", "run", "--format", "har", "-o", tmp_path / "run.har")
    project.cli("import", tmp_path / "run.har", "--id", "outside")
    settings = '[sandbox]\nbackend = "local"\n[agent]\ncommand = ["python", "agent.py"]\n'
    project.write("replay.toml", settings)
    project.cli("export", "outside", "--format", "pytest", "-o", "test_case.py")
    with mock.patch.dict(os.environ, project.env, clear=True):
        run = replay_in(program, project)("test_case.bundle")
    run.assert_reproduced()
    run.assert_called("refund", at_most=1)
    fails("called 1 time; expected at most 0", run.assert_called, "look_up", at_most=0)
    fails("without its approval", run.assert_approved, "refund")
    fails("was repeated", run.assert_writes, "POST /refunds", 1)
