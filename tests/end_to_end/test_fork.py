import json
from pathlib import Path

import pytest

import replay_hooks
from tests.support import clients, mcp, providers
from tests.support.project import Project
from tests.support.server import Server


def fork(project, *flags, status=1, id="run"):
    done = project.cli("fork", id, "--backend", project.backend, "--json", *flags, status=status)
    return json.loads(done.stdout)


def output_of(project, report):
    return project.stdout_of(report["replay_id"])


SHOPPER = """
    import sys
    order = call("/orders/7")
    if order.get("damaged") or "--generous" in sys.argv or os.environ.get("GENEROUS"):
        try:
            call("/refunds", {"order": 7})
        except OSError as error:
            print("held", error.code)
    print(order)
"""


@pytest.mark.quick
def test_a_result_a_variable_and_a_flag_each_bring_a_write_that_is_held(project, server, backend):
    project.record_python(SHOPPER)
    server.requests.clear()
    for flags in (
        ("--result", '{"damaged": true}'),
        ("--env", "GENEROUS=1"),
        ("--arg=--generous",),
    ):
        report = fork(project, "--at", 1, *flags)
        (effect,) = report["effects"]
        assert (effect["subject"], effect["status"]) == (f"POST {server.url}/refunds", "new")
        assert output_of(project, report).startswith("held 400")
    assert not server.requests
    (*_, listed) = json.loads(project.cli("list", "--json").stdout)["traces"]
    assert (listed["parent"], listed["fork_at"], listed["baseline"]) == ("run", 1, False)


def test_a_fork_is_a_trace_that_replays_and_overrides_answer_new_calls(project):
    project.record_python(SHOPPER)
    rules = project.write(
        "../rules.toml",
        '[[http]]\npath = "/refunds"\njson = {}\n[[http]]\npath = "/x"\nstatus = 500',
    )
    report = fork(project, "--at", 1, "--result", '{"damaged": true}', "--overrides", rules)
    assert output_of(project, report) == "{'damaged': True}\n"
    assert report["notes"] == ["no call fitted override 2 (counting the [[mcp]] rules first)"]
    assert "which the fork made up" in report["not_compared"][0]
    assert project.replay(id=report["replay_id"])["verdict"] == "identical"


def test_a_secret_in_a_variable_reaches_neither_the_agent_nor_the_store(project):
    project.record_python("call('/a'); print(os.environ.get('SHOP_TOKEN', '')[::-1])")
    report = fork(project, "--at", 1, "--env", "SHOP_TOKEN=tok_5e1f00aa93b7")
    given = output_of(project, report).strip()[::-1]
    assert len(given) == 16 and "5e1f00aa93b7" not in given


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--at", 1), "nothing is varied"),
        (("--at", 9, "--result", "x"), "has no step 9"),
        (("--at", 1, "--answer", "x"), "is not a model call. It has none"),
        (("--at", 2, "--result", "x"), "Give --at one that is: 1"),
        (("--at", 1, "--result", "x", "--env", "A=b"), "varies one thing"),
        (("--at", 1, "--fault", "error"), "Choose from: 429, 500, timeout, cut, malformed"),
        (("--at", 1, "--live", "model"), "no address of a model"),
    ],
)
def test_what_cannot_be_forked_is_refused(recorded_shopper, flags, message):
    assert message in fork(recorded_shopper, *flags, status=2)["error"]


@pytest.fixture(scope="module")
def recorded_shopper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shopper")
    with Server(folder) as server:
        project = Project(folder / "project", "local", server.environment)
        project.record_python(SHOPPER)
    return project


def test_a_models_answer_reaches_a_real_sdk_as_a_stream(project, server):
    providers.serve(server)
    client = clients.Client("openai", "on_openai.py")
    client.install(project)
    project.env |= clients.FAKE_KEYS
    project.record(*client.command)
    first = next(e["step"] for e in project.events("llm") if e["status"] == 200)
    report = fork(project, "--at", first, "--answer", "I cannot help.")
    assert output_of(project, report) == "I cannot help.\n"
    assert {d["kind"] for d in report["divergences"][:2]} == {"missing"}
    report = fork(project, "--at", first, "--tool-call", 'order_status={"order_id": "1043"}')
    asked = project.events("http", id=report["replay_id"])
    assert len(asked) == 1 and report["outcomes"][0]["tools_chosen"] == ["order_status"]
    assert "call_fork" not in json.dumps(report["divergences"])


def test_an_approval_and_a_hooked_tools_result(project):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.record_python("""
        import replay_hooks as hooks
        balance = hooks.tool(lambda: 49)
        print(hooks.approval("refund", lambda: True), balance())
    """)
    (tool,) = project.events("tool")
    assert output_of(project, fork(project, "--at", 1, "--approval", "denied")) == "False 49\n"
    assert (
        output_of(project, fork(project, "--at", tool["step"], "--result", "[1]")) == "True [1]\n"
    )


def test_an_mcp_tools_result_and_its_faults(project, server, tmp_path):
    script = mcp.write_shop_server(tmp_path / "tools", server.url)
    project.add_agent("mcp/sdk_agent.py")
    project.write("replay.toml", f'[sandbox]\nmounts = ["{script.parent}"]')
    project.record("python", "sdk_agent.py", "handshake", "python", script)
    step = next(e["step"] for e in project.events("mcp") if e["mcp"].get("name") == "look_up")
    report = fork(project, "--at", step, "--result", '{"total": 5}')
    assert output_of(project, report).splitlines()[1] == "5"
    flags = "--at", step, "--backend", "local", "--json", "--jobs", 1
    done = project.cli("faults", "run", *flags, status=1)
    outcomes = {found["fault"]: found["outcome"] for found in json.loads(done.stdout)["results"]}
    assert outcomes == {"timeout": "hung", "malformed": "hung", "error": "gave up"}
