import pytest

from replay_mocks import hooks
from replay_runner.trace.events import Command, FileChange, Http
from replay_runner.trace.outside import outside_run
from replay_runner.trace.store import Store
from replay_runner.views.documents import trace_document
from replay_runner.views.trace import one_step, overview
from tests.support import corpus
from tests.support.player import chat, numbered, request, system, tool_call, used, user
from tests.support.stored import write_trace

SYSTEM, TASK = system("You are a careful support agent."), user("Refund order 7, and no other.")
CALLS = [tool_call("look_up", id=f"call_{n}", order=n) for n in range(6)]
HISTORY = [message for call in CALLS for message in used(call, f"result of {call['id']}")]
SHOP = "https://shop.test/refunds"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.fixture
def flags(store):
    def found(*events, **run):
        trace_id = write_trace(store, None, numbered(*events), **run).id
        return [(f["step"], f["kind"]) for f in trace_document(store.open(trace_id))["flags"]]

    return found


def turn(number, opening=(SYSTEM, TASK), since=0):
    return chat([*opening, *HISTORY[2 * since : 2 * number]], calls=[CALLS[number]])


def mcp(method, result, **params):
    message = {"jsonrpc": "2.0", "id": 1}
    sent = message | {"method": method, "params": params}
    return request("https://tools.test/mcp", sent, message | {"result": result})


def test_a_conversation_that_grows_has_none(flags):
    assert flags(*map(turn, range(5))) == []


def test_a_task_is_flagged_once_where_it_falls_out(flags):
    trimmed = (turn(n, [SYSTEM], since=n - 1) for n in (2, 3, 4))
    assert flags(turn(0), turn(1), *trimmed) == [(3, "task_dropped")]


def test_a_window_that_keeps_the_task_has_none(flags):
    assert flags(turn(0), turn(1), turn(2, since=1), turn(3, since=2)) == []


def test_a_task_that_is_cut_short(flags):
    assert flags(turn(0), turn(1, [SYSTEM, user("Refund order 7")])) == [(2, "task_dropped")]


def test_a_history_swapped_for_a_summary(flags):
    summary = chat([SYSTEM, user("So far: some orders were looked up.")], "Done.")
    assert flags(turn(0), turn(1), turn(2), summary) == [(4, "task_dropped")]
    faithful = chat([SYSTEM, user(f"{TASK['content']} So far: two look-ups.")], "Done.")
    assert flags(turn(0), turn(1), turn(2), faithful) == []


def test_a_system_message_that_is_dropped_or_cut_but_not_one_that_changes(flags):
    assert flags(turn(0), turn(1, [TASK])) == [(2, "system_dropped")]
    assert flags(turn(0), turn(1, [system("You are a care…"), TASK])) == [(2, "system_dropped")]
    assert flags(turn(0), turn(1, [system("You are the billing agent."), TASK])) == []


def test_conversations_that_run_side_by_side_are_kept_apart(flags):
    other = [SYSTEM, user("Where is my parcel?")]
    aside = chat(other, calls=[CALLS[5]]), chat([*other, *HISTORY[-2:]], "On its way.")
    assert flags(turn(0), turn(1), turn(2), aside[0], turn(3), aside[1]) == []


def test_separate_questions_are_no_conversation(flags):
    examples = [SYSTEM, user("2+2"), {"role": "assistant", "content": "4"}]
    assert flags(*(chat([*examples, user(f"{n}+1")], str(n + 1)) for n in (5, 6, 7))) == []
    assert flags(*(chat([SYSTEM, user(f"Rate review {n}")], "good") for n in range(3))) == []


def test_a_passing_note_beside_the_task_may_go(flags):
    pages = (
        chat([SYSTEM, TASK, *HISTORY[: 2 * n], user(f"Page {n}")], calls=[CALLS[n]])
        for n in range(3)
    )
    assert flags(*pages) == []


def test_a_history_that_the_provider_keeps_is_not_lost(flags):
    def response(number, **sent):
        item = {"type": "function_call", "call_id": f"c{number}", "name": "get", "arguments": "{}"}
        answer = {"id": f"resp_{number}", "status": "completed", "output": [item]}
        return request("https://models.test/v1/responses", {"model": "m", **sent}, answer)

    result = {"type": "function_call_output", "call_id": "c1", "output": "none"}
    second = response(2, input=[result], previous_response_id="resp_1")
    assert flags(response(1, input="Refund order 7."), second) == [(2, "repeated_call")]


def test_a_repeated_call(flags):
    again = tool_call("look_up", id="again", order=0)
    assert flags(turn(0), chat([SYSTEM, TASK, *HISTORY[:2]], calls=[again])) == [
        (2, "repeated_call")
    ]
    assert flags(turn(0), turn(0)) == [(2, "repeated_call")]


PYTEST = "Bash", {"command": "pytest -q"}
SED = "Bash", {"command": "sed -i s/-/+/ calc.py"}
EDIT = "Edit", {"file_path": "calc.py", "new_string": "+"}


def coding(*steps, result="ok"):
    """A list is an answer's tool calls. Anything else is an event that they led to."""
    history = [SYSTEM, TASK]
    for number, step in enumerate(steps):
        if not isinstance(step, list):
            yield step
            continue
        calls = [tool_call(name, f"c{number}{n}", **given) for n, (name, given) in enumerate(step)]
        yield chat(history, calls=calls)
        results = (used(call, result)[1] for call in calls)
        history = [*history, {"role": "assistant", "tool_calls": calls}, *results]


def wrote(*paths):
    return Command(arguments=("sh",), changed=paths)


@pytest.mark.parametrize(
    "steps",
    [
        ([PYTEST], [EDIT], [PYTEST]),
        ([PYTEST], [("apply_patch", {"input": "*** Begin Patch"})], [PYTEST]),
        ([PYTEST], [("createFile", {"path": "a.py"})], [PYTEST]),
        ([PYTEST], [EDIT, PYTEST]),
        ([PYTEST], [SED], wrote("calc.py"), [PYTEST]),
        ([PYTEST], [SED, PYTEST], wrote("calc.py")),
        ([PYTEST, SED], wrote("calc.py"), [PYTEST]),
        ([PYTEST], [("fix", {})], [PYTEST], FileChange(path="a", change="changed", after_step=2)),
    ],
)
def test_a_call_after_a_changed_file_is_no_repeat(flags, steps):
    assert flags(*coding(*steps)) == []


@pytest.mark.parametrize(
    "steps",
    [
        ([PYTEST], [SED], wrote(), [PYTEST]),
        ([PYTEST], [SED], wrote("__pycache__/calc.pyc", "/tmp/log"), [PYTEST]),
        ([PYTEST], wrote("report.xml"), [PYTEST]),
        ([PYTEST], [("str_replace_editor", {"command": "view", "path": "a.py"})], [PYTEST]),
        ([PYTEST], [("TodoWrite", {"todos": []})], [PYTEST]),
        ([PYTEST], [EDIT], [PYTEST], [PYTEST]),
        ([EDIT], [PYTEST], [EDIT]),
    ],
)
def test_a_call_with_no_changed_file_before_it_is_still_a_repeat(flags, steps):
    assert flags(*coding(*steps)) == [(len(steps), "repeated_call")]


def test_an_edit_that_failed_changed_nothing(flags):
    assert (3, "repeated_call") in flags(*coding([PYTEST], [EDIT], [PYTEST], result="Error: no"))


def test_an_mcp_tool_after_a_changed_file_is_no_repeat(flags):
    tests = mcp("tools/call", {"content": []}, name="run_tests")
    edit = mcp("tools/call", {"content": []}, name="write_file", arguments={"path": "calc.py"})
    assert flags(tests, edit, tests, wrote("calc.py"), tests, tests) == [(6, "repeated_call")]


def test_a_retry_of_a_refused_model_call_is_no_repeat(flags):
    refused = request(turn(0).request.url, turn(0).request.body.read(), status=429)
    assert flags(refused, turn(0)) == []


def test_prompts_that_an_import_lacks_are_not_judged(flags):
    assert flags(*[chat([user("(not held)")], "Hello.")] * 2, lacks=("content",)) == []


def test_a_cut_off_answer(flags):
    assert flags(chat([TASK], "The refund is", finish="length")) == [(1, "cut_off")]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ('{"error": "no such order"}', [(2, "tool_error")]),
        ("ValueError: bad id", [(2, "tool_error")]),
        ('{"error": null, "total": 4}', []),
        ("Errors found: none", []),
    ],
)
def test_a_tool_that_failed_inside_the_agent(flags, result, expected):
    told = [SYSTEM, TASK, *used(CALLS[0], result)]
    later = chat([*told, *HISTORY[2:4]], "Sorry.")
    assert flags(turn(0), chat(told, calls=[CALLS[1]]), later) == expected


def test_a_failure_on_the_wire_is_not_flagged_again_when_the_model_hears_of_it(flags):
    told = chat([SYSTEM, TASK, *used(CALLS[0], "Error: 503")], "Sorry.")
    assert flags(turn(0), request(SHOP, method="GET", status=503), told) == [(2, "tool_error")]


def test_mcp_and_hooked_tools(flags):
    failed = mcp("tools/call", {"isError": True, "content": [{"text": "no"}]}, name="get")
    assert flags(failed, failed) == [(1, "tool_error"), (2, "tool_error"), (2, "repeated_call")]
    listing = mcp(
        "tools/list", {"tools": [{"name": "pay", "annotations": {"readOnlyHint": False}}]}
    )
    paid = mcp("tools/call", {"content": []}, name="pay", arguments={"order": 7})
    assert flags(listing, paid, paid) == [(3, "duplicated_write")]
    guarded = request(f"{hooks.PREFIX}tool", {"name": "pay", "guarded": True}, {"result": 1})
    assert flags(guarded, guarded) == [(2, "duplicated_write")]


def test_a_duplicated_write(flags):
    def refund(key=None, status=200, **fields):
        headers = (("Idempotency-Key", key),) if key else ()
        return request(SHOP, {"order": 7} | fields, status=status, headers=headers)

    twice = [(2, "duplicated_write")]
    assert flags(refund(), refund()) == twice
    assert flags(refund("a"), refund("b")) == twice
    assert flags(refund(idempotency_key="a"), refund(idempotency_key="b")) == twice
    assert flags(refund(status=504), refund()) == [(1, "tool_error"), *twice]
    assert flags(refund("a"), refund("a")) == []
    assert flags(refund(), refund(order=8)) == []
    assert flags(refund(status=429), refund()) == [(1, "tool_error")]
    assert flags(*[request("https://shop.test/search", {"q": "lamp"})] * 2) == []


@corpus.required
def test_real_runs_that_went_well_lose_no_task(flags):
    for name in corpus.CASSETTES:
        found = flags(*(Http(**dict(exchange)) for exchange in corpus.exchanges(name)))
        assert not [flag for flag in found if flag[1].endswith("_dropped")], name


def test_show_prints_them(store):
    write_trace(store, events=numbered(*[request(SHOP, {"order": 7})] * 2))
    line = (
        f"step 2  duplicated write  POST {SHOP} was already sent at step 1, with no idempotency key"
    )
    assert line in overview(trace_document(store.open("run")))
    assert line in one_step(trace_document(store.open("run"), 2))
    assert "Flags" not in one_step(trace_document(store.open("run"), 1))


def test_show_says_what_an_import_lacks(store):
    writer = store.create("run")
    writer.append(outside_run("har", 1e9, b"salt", lacks=["timing"]))
    writer.close()
    text = overview(trace_document(store.open("run")))
    assert "from har" in text and "It lacks the agent's output; its exit status" in text
