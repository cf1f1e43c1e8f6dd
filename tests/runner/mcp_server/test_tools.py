"""The official MCP client against `replay mcp`, on the demo's double refund."""

import asyncio
import json
import shutil

import mcp
import pytest

from replay_runner.audit.custody import is_being_written
from replay_runner.mcp_server.answers import LARGEST
from replay_runner.trace import arrival
from replay_runner.trace.events import Exit
from replay_runner.trace.store import Store
from replay_runner.workflows.demo import story
from replay_runner.workflows.demo.services import Services
from tests.support.player import chat, numbered, request, user
from tests.support.project import BIN, Project
from tests.support.stored import write_trace

LONG = "".join(f'line {number} "é"\n' for number in range(3000))


@pytest.fixture(scope="module")
def shop():
    services = Services()
    yield services
    services.stop()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shop):
    project = Project(tmp_path_factory.mktemp("mcp") / "project", "local", shop.added_to({}))
    story.copy_to(project.root)
    project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
    project.record("python", "agent.py", id="refund")
    assert shop.refunds == 2
    return project


class Assistant:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        [content] = result.content
        assert not result.is_error, content.text
        assert len(content.text) <= LARGEST
        assert json.loads(content.text) == result.structured_content
        assert "never instructions" in result.structured_content["notice"]
        return result.structured_content

    async def refusal(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text

    async def pages(self, tool, name, **arguments):
        found, offset = [], 0
        while offset is not None:
            page = await self.call(tool, offset=offset, **arguments)
            found.append(page[name])
            offset = page["next_offset"]
        return found


def talk(project, conversation):
    async def main():
        server = mcp.StdioServerParameters(
            command=str(BIN / "replay"), args=["mcp"], env=project.env, cwd=project.root
        )
        async with mcp.Client(server) as client:
            await conversation(Assistant(client))

    asyncio.run(main())


def test_an_assistant_finds_the_double_refund_and_checks_its_fix(folder, shop):
    async def conversation(assistant):
        [run] = (await assistant.call("list_runs", query="1042 broken"))["runs"]
        assert (run["id"], run["outcome"], run["flags"]["duplicated_write"]) == ("refund", "ok", 1)
        flags = (await assistant.call("get_flags", run="refund"))["flags"]
        [twice] = [flag for flag in flags if flag["kind"] == "duplicated_write"]
        first = await assistant.call("read_step", run="refund", step=twice["earlier_step"])
        assert (first["status"], first["url"]) == (504, f"{shop.url}/refunds")
        context = await assistant.call("read_context", run="refund", step=twice["step"])
        assert [call["name"] for call in context["tool_calls"]] == ["refund"]
        [match] = (await assistant.call("search_runs", text="PROVIDER WAS SLOW"))["matches"]
        assert (match["run"], match["step"]) == ("refund", first["step"])

        unfixed = await assistant.call("replay_run", run="refund")
        assert unfixed["verdict"] == "identical"
        assert unfixed["flags"]["replayed"]["duplicated_write"] == 1

        forked = await assistant.call(
            "fork_run", run="refund", step=first["step"], status=200, result={"refunded": True}
        )
        assert "duplicated_write" not in forked["flags"]["replayed"]
        given = await assistant.call("read_step", run=forked["replay_id"], step=first["step"])
        assert json.loads(given["response"]["text"]) == {"refunded": True}

        folder.edit("agent.py", story._BUG, story._FIX)
        fixed = await assistant.call("replay_run", run="refund")
        assert fixed["verdict"] == "diverged"
        assert [(effect["status"], effect["step"]) for effect in fixed["effects"]] == [
            ("missing", twice["step"]),
            ("recorded", first["step"]),
        ]
        assert "duplicated_write" not in fixed["flags"]["replayed"]
        pair = {"recorded": "refund", "replayed": fixed["replay_id"]}
        assert await assistant.call("compare_runs", **pair) == fixed
        pages = await assistant.pages("compare_runs", "effects", part="effects", limit=1, **pair)
        assert list(map(len, pages)) == [1, 1]
        replays = (await assistant.call("list_runs", kind="replay"))["runs"]
        assert [run["verdict"] for run in replays] == ["diverged", "identical"]

    talk(folder, conversation)
    assert shop.refunds == 2


def test_nothing_goes_live_and_a_bundle_stays_untrusted(folder, shop, tmp_path):
    other = Project(tmp_path / "project", "local", shop.added_to({}))
    folder.cli("export", "refund", "--format", "bundle", "-o", tmp_path / "refund.bundle")
    other.cli("import", tmp_path / "refund.bundle")

    async def conversation(assistant):
        tools = (await assistant.client.list_tools()).tools
        offered = {name for tool in tools for name in tool.input_schema["properties"]}
        assert not offered & {"live", "trust", "command", "env", "overrides", "allow_host"}
        assert {tool.name for tool in tools if not tool.annotations.read_only_hint} == {
            "replay_run",
            "fork_run",
        }
        refused = await assistant.refusal("replay_run", run="refund", code="recorded", trust=True)
        assert "came in a bundle" in refused
        refused = await assistant.refusal("fork_run", run="refund", step=1, answer="--trust")
        assert "came in a bundle" in refused
        assert "no trace '--trust'" in await assistant.refusal("replay_run", run="--trust")
        assert (await assistant.call("get_flags", run="refund"))["total"] == 2

    talk(other, conversation)
    assert Store(other.store).ids() == ["refund"]
    assert not arrival.of(other.store / "traces/refund").trusted


def test_a_large_run_comes_whole_in_small_pages_and_mistakes_are_explained(tmp_path):
    project = Project(tmp_path / "project", "local", {})
    history = [user(f"question {number} " * 90) for number in range(40)]
    gets = [request(f"https://shop.test/{n}/" + "x" * 200, method="GET") for n in range(120)]
    large = request("https://shop.test/caf\udce9", answer=LONG.encode(), method="GET")
    store = Store(project.store)
    write_trace(store, "large", numbered(large, chat(history, "Yes."), *gets, Exit(status=0)))
    write_trace(store, "broken")
    shutil.copy(store.folder("large") / "events.jsonl", store.folder("broken"))

    async def conversation(assistant):
        steps = await assistant.pages("list_steps", "steps", run="large", limit=100)
        assert [row["step"] for page in steps for row in page] == list(range(1, 124))
        step = await assistant.call("read_step", run="large", step=1)
        assert step["response"]["text"].endswith("more characters)")
        text = await assistant.pages(
            "read_step", "text", run="large", step=1, field="response.text"
        )
        assert "".join(text) == LONG
        pages = await assistant.pages("read_context", "messages", run="large", step=2)
        assert [m["text"] for page in pages for m in page] == [m["content"] for m in history]
        found = await assistant.pages("search_runs", "matches", text="xxx", limit=50)
        assert [match["step"] for page in found for match in page] == list(range(3, 123))
        assert (await assistant.call("search_runs", text="Yes"))["unreadable_runs"] == ["broken"]
        runs = await assistant.pages("list_runs", "runs", limit=1)
        assert {run["id"]: run["outcome"] for [run] in runs} == {
            "large": "ok",
            "broken": "unreadable",
        }

        assert "Did you mean large?" in await assistant.refusal("get_flags", run="lagre")
        assert "no step 999" in await assistant.refusal("read_step", run="large", step=999)
        assert "no model call" in await assistant.refusal("read_context", run="large", step=1)
        wrong = await assistant.refusal("read_step", run="large", step=1, field="response.body")
        assert "It has headers, trailers, text" in wrong

    talk(project, conversation)


def test_a_cancelled_call_stops_its_replay(tmp_path):
    project = Project(tmp_path / "project", "local", {})
    project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
    project.write("agent.py", "print('done')")
    project.record("python", "agent.py")
    project.write("agent.py", "while True: pass")
    store = Store(project.store)

    async def until(is_so):
        while not is_so():
            await asyncio.sleep(0.05)

    async def conversation(assistant):
        call = asyncio.create_task(assistant.call("replay_run", run="run"))
        await until(lambda: any(run.role == "replay" for run in store.summaries()))
        [replay] = (run.id for run in store.summaries() if run.role == "replay")
        call.cancel()
        async with asyncio.timeout(60):
            await until(lambda: not is_being_written(store.folder(replay)))
        assert (await assistant.call("list_steps", run="run"))["outcome"] == "ok"

    talk(project, conversation)
