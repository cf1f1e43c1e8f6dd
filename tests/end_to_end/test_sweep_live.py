"""`replay sweep --live`, against a scripted model whose prompt decides what it does."""

import itertools
import json
import os
import signal
import threading
import time

import pytest

from tests.support.sweeps import multiply, sweep, wait_until

KEY = "sk-live-0123456789abcdefghijklmnopqrstuv"
AGENT = """
    def tool(name, order, **more):
        try:
            if name == "look_up":
                return call(f"/orders/{order}")
            return call("/" + name, {"order": order} | more)
        except OSError:
            return "held"

    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Order 7"}]
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    while True:
        body = {"model": "gpt-4o", "messages": messages}
        said = call("https://api.openai.com/v1/chat/completions", body, key)["choices"][0]["message"]
        messages.append(said)
        if not said.get("tool_calls"):
            break
        for each in said["tool_calls"]:
            result = tool(each["function"]["name"], **json.loads(each["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": each["id"], "content": json.dumps(result)})
    print(said["content"])
    # More.
"""
LOOK_UP, REFUND = ("look_up", {"order": 7}), ("refunds", {"order": 7, "amount": 10})


class Model:
    """Calls the tools that `plan` gives for the prompt, one a turn, and then says `text`."""

    def __init__(self, server):
        self.plan, self.text = lambda prompt: [LOOK_UP, REFUND], "Your refund is on its way."
        self.before, self._server, self._numbers = lambda request: None, server, itertools.count()
        server.routes["/v1/chat/completions"] = self._answer

    def _answer(self, request):
        if self.before(request):
            return None
        messages = request.seen.json()["messages"]
        turn = sum(message["role"] == "tool" for message in messages)
        message = {"role": "assistant", "content": self.text}
        for name, arguments in self.plan(messages[0]["content"])[turn : turn + 1]:
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {
                "id": f"call_{next(self._numbers):08}",
                "type": "function",
                "function": function,
            }
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        usage = {"prompt_tokens": 1000, "completion_tokens": 100}
        return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    @property
    def calls(self):
        return [seen for seen in self._server.requests if seen.path == "/v1/chat/completions"]

    @property
    def others(self):
        return [
            (seen.method, seen.path) for seen in self._server.requests if seen not in self.calls
        ]


@pytest.fixture
def model(project, server):
    scripted = Model(server)
    project.env["OPENAI_API_KEY"] = KEY
    project.record_python(AGENT)
    server.requests.clear()
    return scripted


def live(project, *flags, kinds="model", status=0):
    return sweep(project, "--live", kinds, *flags, status=status)


def only(report):
    (result,) = report["results"]
    return result


def changes(report):
    return [(change["what"], change["detail"]) for change in only(report)["changes"]]


@pytest.mark.quick
def test_a_rewording_passes_and_is_accepted_with_the_real_answers(backend, project, model):
    assert only(live(project))["status"] == "reproduced" and not model.calls

    project.edit("agent.py", "Be kind", "Be warm")
    model.text = "We have refunded you, with our apologies."
    report = live(project)
    assert (only(report)["behaviour"], report["spent"]["calls"]) == ("same", 3)
    assert only(report)["live"]["answer_after"] == model.text
    assert only(report)["live"]["cost_after"]["dollars"] == pytest.approx(3 * 0.0035)
    assert [seen.headers["authorization"] for seen in model.calls] == [f"Bearer {KEY}"] * 3
    assert not model.others and not list(project.store.glob("sweeps/*.journal"))

    sweep(project, status=1)  # its replay has the old answers
    project.cli("accept", "--all")
    after = sweep(project)
    assert (only(after)["trace_id"], after["stale"]) == ("run.2", 0)
    assert project.stdout_of("run.2") == model.text + "\n"


def test_each_kind_of_change_is_named_and_no_write_leaves(project, model, server):
    project.edit("agent.py", "Be kind", "Be warm")
    refunds = f"POST {server.url}/refunds"
    model.plan = lambda _: [LOOK_UP, ("refunds", {"order": 7, "amount": 9999})]
    assert changes(live(project, status=1))[0] == (f"now change {refunds}", "10 → 9999")
    model.plan = lambda _: [LOOK_UP]
    assert [what for what, _ in changes(live(project, status=1))] == [
        f"no longer attempt {refunds}", "no longer call refunds",
    ]  # fmt: skip
    model.plan = lambda _: [REFUND, LOOK_UP]
    assert changes(live(project, status=1))[0][0].startswith("now change the order of")
    model.plan = lambda _: [LOOK_UP, REFUND, REFUND]
    report = live(project, status=1)
    assert changes(report)[0][0] == f"now attempt {refunds}" and not report["groups"][0]["accept"]
    assert "If that is meant, record it again" in project.cli("accept", "--all").stdout
    assert not model.others


def test_a_run_that_needs_an_answer_we_lack_is_undecided(project, model, server):
    project.edit("agent.py", "Be kind", "Be warm")
    model.plan = lambda _: [("look_up", {"order": 8}), LOOK_UP, REFUND]
    result = only(live(project, status=1))
    assert result["behaviour"] == "undecided" and "/orders/8" in result["undecided"]
    assert len(model.calls) == 1 and not model.others  # nothing more is paid for

    result = only(live(project, kinds="model,reads", status=1))
    assert [change["what"] for change in result["changes"]] == ["now call look_up more often"]
    assert len(model.calls) == 4 and model.others == [("GET", "/orders/8")]


def test_only_sure_reads_leave_and_only_for_the_recordings_hosts(project, model, server):
    tries = """
for arguments in [("/stock",), ("/search", {"q": 1}), ("/stock?_method=DELETE",),
                  ("/orders/7/cancel",), ("/api?action=refund",), ("/bot/sendMessage",),
                  ("https://other.test/a",),
                  ("/stock", None, {"X-HTTP-Method-Override": "DELETE"}), ("/stock", None, key),
                  ("/stock?key=" + os.environ["OPENAI_API_KEY"],), ("/stock", None, None, 9, "DELETE")]:
    try:
        call(*arguments)
    except OSError:
        pass
"""
    project.edit("agent.py", "# More.", tries)
    assert only(live(project, kinds="reads", status=1))["behaviour"] == "changed"
    assert [(seen.method, seen.path) for seen in server.requests] == [("GET", "/stock")]


def test_a_reply_that_is_passed_on_is_wording_and_other_text_only_if_declared(project, server):
    scripted, note = Model(server), {"order": 7, "reason": "The box was crushed."}
    scripted.plan, project.env["OPENAI_API_KEY"] = lambda _: [("refunds", note)], KEY
    project.record_python(AGENT + "    call('/replies', {'text': 'Hello. ' + said['content']})")
    project.edit("agent.py", "Be kind", "Be warm")
    scripted.text = "We have sent your money back."
    assert only(live(project))["behaviour"] == "same"
    scripted.text = "We have sent $9999 back."
    assert only(live(project, status=1))["changes"][0]["path"] == "text"
    scripted.text, note["reason"] = "We have sent your money back.", "It came in a crushed box."
    assert [c["path"] for c in only(live(project, status=1))["changes"]] == ["reason"]
    project.write("replay.toml", '[sweep]\nwording = ["reason", "order"]')
    assert only(live(project))["behaviour"] == "same"
    note["order"] = 8
    assert only(live(project, status=1))["changes"][0]["path"] == "order"


def test_a_rewording_hides_no_swapped_decision_printed_value_or_written_script(project, server):
    said = {"fraud": "yes", "approve": "no", "script": "cp notes.txt notes.bak"}

    @server.route("/v1/chat/completions")
    def _(request):
        text = said[request.seen.json()["messages"][-1]["content"]]
        return {"choices": [{"message": {"role": "assistant", "content": text}}]}

    project.record_python("""
        answers = [chat(q)["choices"][0]["message"]["content"] for q in ("fraud", "approve", "script")]
        open("out.sh", "w").write(answers[2])
        print(json.dumps({"refund": 49, "paid": True}))
    """)
    project.edit("web.py", "careful", "warm")
    live(project)
    project.edit("agent.py", "True", "False")
    assert changes(live(project, status=1)) == [("now print other values", "true → false")]
    project.edit("agent.py", '49, "paid": False', '9999, "paid": True')
    said |= {"fraud": "no", "approve": "yes", "script": "rm notes.txt notes.bak"}
    assert [what for what, _ in changes(live(project, status=1))] == [
        "now change out.sh", "now decide otherwise", "now print other values",
    ]  # fmt: skip


def test_a_rewording_hides_no_changed_write_and_stale_answers_are_counted(project, model):
    multiply(project, "run", 1)
    project.edit("agent.py", "Be kind", "Be warm")
    project.edit("agent.py", "| more", '| more | {"amount": 9999}')
    (group,) = sweep(project, status=1)["groups"]
    assert group["behaviour"] == "changed" and group["detail"].endswith("amount: 10 → 9999")
    assert [cause["cause"] for cause in group["causes"]] == [
        "tool arguments changed", "system prompt changed",
    ]  # fmt: skip
    assert json.loads(project.cli("accept", "--all", "--json").stdout)["accepted"] == []

    project.edit("agent.py", ' | {"amount": 9999}', "")
    sweep(project, status=1)
    project.cli("accept", "--all")
    said = project.cli("sweep", "--backend", "local").stdout
    assert "2 baselines have model answers that were made for another prompt" in said
    assert not model.calls and live(project)["spent"]["calls"] == len(model.calls) == 6
    project.cli("accept", "--all")
    assert sweep(project)["stale"] == 0


def test_times_tells_a_change_from_the_models_own_variance(project, model):
    project.edit("agent.py", "Be kind", "Be warm")
    unsure, turns = {"Be warm."}, {}

    def plan(prompt):
        is_second_turn = len(model.calls[-1].json()["messages"]) == 4
        turns[prompt] = turns.get(prompt, 0) + is_second_turn
        return [LOOK_UP] if prompt in unsure and turns[prompt] % 2 == 0 else [LOOK_UP, REFUND]

    model.plan = plan
    times = {"runs": 4, "changed": 2, "control_runs": 4, "control_changed": 0}
    result = only(live(project, "--times", 4, status=1))
    assert (result["behaviour"], result["live"]["times"]) == ("changed", times)
    unsure.add("Be kind.")
    result = only(live(project, "--times", 4))
    assert (result["behaviour"], result["live"]["times"]) == (
        "same",
        times | {"control_changed": 2},
    )


def test_one_budget_holds_over_all_jobs_and_more_money_pays_only_for_the_rest(project, model):
    multiply(project, "run", 3)
    project.edit("agent.py", "Be kind", "Be warm")
    estimate = project.cli("sweep", "--live", "model", "--estimate").stdout
    assert "12 live calls, 13,200 tokens, $0.0420" in estimate and not model.calls
    report = live(project, "--jobs", 2, "--max-calls", 7, status=1)
    assert len(model.calls) == 7 and report["behaviours"].keys() == {"same", "undecided"}
    assert live(project, "--jobs", 2)["behaviours"] == {"same": 4} and len(model.calls) == 12
    assert live(project, "--max-cost", 0.001, status=1)["behaviours"] == {"undecided": 4}
    assert len(model.calls) == 13


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_pays_for_nothing_twice(project, model, ending):
    project.edit("agent.py", "Be kind", "Be warm")
    interrupted = threading.Event()
    model.before = lambda _: (len(model.calls) == 2 and not interrupted.wait(60)) or time.sleep(0.5)
    with project.start("sweep", "--live", "model", "--backend", "local") as process:
        wait_until(lambda: len(model.calls) == 2)
        os.kill(process.pid, ending)
        interrupted.set()
        process.communicate()
    (ledger,) = project.store.glob("sweeps/*.live.journal")
    assert KEY not in ledger.read_text()
    assert live(project)["behaviours"] == {"same": 1} and len(model.calls) == 3


def test_a_rate_limit_is_waited_out_and_a_refused_key_decides_nothing(project, model):
    project.edit("agent.py", "Be kind", "Be warm")
    project.edit("agent.py", "body, key)", "body, key, 2)")  # it would not wait so long itself
    moments = []

    def limited(request):
        moments.append(time.monotonic())
        return len(moments) == 2 and not request.reply(b"{}", 429, {"Retry-After": "3"})

    model.before = limited
    assert live(project)["spent"]["calls"] == 3 and len(moments) == 4
    assert moments[2] - moments[1] >= 2.9

    refusal = json.dumps({"error": {"message": f"Bad key {KEY}"}}).encode()
    model.before = lambda request: not request.reply(refusal, 401)
    report = live(project, status=1)
    assert "HTTP 401" in only(report)["undecided"] and KEY not in json.dumps(report)


def test_a_saved_baseline_sends_a_key_only_to_its_own_host_or_one_that_is_named(project, model):
    project.cli("save", "run")
    project.env["REPLAY_STORE"] = str(project.root.parent / "fresh")
    project.edit("agent.py", "Be kind", "Be warm")
    assert live(project)["behaviours"] == {"same": 1} and len(model.calls) == 3
    project.edit("agent.py", "api.openai.com", "models.test")
    assert "sent no model call" in only(live(project, status=1))["undecided"]
    named = only(live(project, "--allow-host", "models.test", status=1))["undecided"]
    assert "--allow-host models.test=VARIABLE" in named and len(model.calls) == 3
    assert live(project, "--allow-host", "models.test=OPENAI_API_KEY")["behaviours"] == {"same": 1}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--live", "writes"], "No write is ever live"),
        (["--times", "3"], "Add --live model"),
        (["--live", "model", "--scheduler", "tcp://127.0.0.1:1"], "takes no --scheduler"),
    ],
)
def test_flags_that_do_not_fit_are_refused(project, flags, said):
    project.record("true")
    assert said in project.cli("sweep", *flags, status=2).stderr
