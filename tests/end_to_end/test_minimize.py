import json
import shutil
from pathlib import Path

import pytest

from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from replay_runner.workflows import demo
from replay_runner.workflows.demo.services import Services
from tests.support import providers


def minimize(project, *flags, status=0):
    flags = "--json", "--backend", project.backend, "--id", "small", *flags
    return json.loads(project.cli("minimize", "run", *flags, status=status).stdout)


def small(project):
    return Store(project.store).open("small")


def in_project(paths):
    return [path for path in paths if not path.startswith("/")]


def files_left(project):
    return in_project(item.path for item in small(project).snapshot)


def answers(project):
    return [json.loads(e.response.body.read()) for e in small(project).of_type(Http)]


def record_demo(project):
    shutil.copy(Path(demo.__file__).with_name("agent.py"), project.root)
    services = Services()
    project.env |= {"MODEL_URL": f"{services.url}/v1", "SHOP_URL": services.url}
    try:
        project.record("python", "agent.py")
    finally:
        services.stop()


@pytest.mark.quick
def test_the_double_refund(project, backend):
    project.write("notes/private.txt", "nothing to do with refunds")
    record_demo(project)

    found = minimize(project)

    assert (found["failure"]["kind"], found["failure"]["step"]) == ("duplicated_write", 5)
    assert (found["cut"]["after_step"], found["cut"]["exchanges"]) == (5, 1)
    assert in_project(found["cut"]["files"]) == ["notes/private.txt", "replay.toml"]
    assert not [path for path in found["cut"]["files"] if Path(path).name.startswith("python")]
    assert files_left(project) == ["agent.py"]
    assert {"MODEL_URL", "SHOP_URL"} <= small(project).run.environment.keys()
    assert "DO_NOT_TRACK" in set(found["cut"]["variables"]) - small(project).run.environment.keys()
    assert answers(project)[1] == {"order": 1042}  # the model goes on to repeat it
    assert found["borrowed"] == [3] == [e.step for e in small(project).of_type(Http) if e.borrowed]
    assert sorted(Store(project.store).ids()) == sorted(["run", "small", found["replay_id"]])
    shown = project.show("small")
    assert (shown["run"]["role"], shown["run"]["parent"]) == ("minimized", "run")
    assert ("duplicated_write", 5) in [(flag["kind"], flag["step"]) for flag in shown["flags"]]

    shutil.rmtree(project.store / "traces/run")
    report = project.replay(id="small")
    assert report["verdict"] == "identical" and len(report["not_compared"]) == 2
    project.edit("agent.py", "except urllib.error.HTTPError:", "except KeyError:")
    assert "missing" in [divergence["kind"] for divergence in project.diverges(id="small")]


def test_a_crash_keeps_the_item_that_causes_it(project, server):
    """Any other item would crash at the same place, once its price had been cut."""
    items = [{"name": f"item {n}", "price": n} for n in range(6)]
    items.insert(4, {"name": "gift"})
    server.default = lambda _: {"page": 1, "items": items}
    project.write("rate.txt", "2")
    project.record_python(
        """
        import json, urllib.request
        rate = int(open("rate.txt").read())
        for item in json.load(urllib.request.urlopen("https://shop.example/items"))["items"]:
            total = item["name"], item["price"] * rate
        """,
        status=1,
    )
    found = minimize(project)
    assert found["failure"]["description"] == "exit status 1, KeyError at agent.py:6: 'price'"
    assert answers(project) == [{"items": [{"name": "gift"}]}]
    assert files_left(project) == ["agent.py", "rate.txt", "web.py"]
    assert found["borrowed"] == []
    assert project.replay(id="small")["outcome"] == "exit status 1, KeyError"


def test_a_crash_behind_a_catch_all_loses_nothing_that_could_be_its_cause(project, server):
    server.default = lambda _: {"price": "free"}
    project.write("pricing.py", "parse = float")
    project.record_python(
        """
        import json, urllib.request
        item = json.load(urllib.request.urlopen("https://shop.example/item"))
        try:
            import pricing
            pricing.parse(item["price"])
        except Exception:
            exit("something went wrong")
        """,
        status=1,
    )
    found = minimize(project)
    assert answers(project) == [{"price": "free"}] and found["cut"]["files"] == ["replay.toml"]
    assert "no traceback" in found["notes"][0]


def test_a_cut_that_the_agent_swallows_is_not_harmless(project, server):
    """The recorded model would answer an error, or an empty prompt, as if nothing had happened."""
    server.routes["/order"] = lambda _: {"state": "shipped", "notes": "a\nb", "unread": [1, 2]}
    server.routes["/refunds"] = lambda _: {}
    server.routes["/v1/chat/completions"] = lambda _: {"choices": [{"message": {"content": "ok"}}]}
    project.write("prompt.txt", "Be brief.")
    project.env["REGION"] = "north"
    project.record_python(
        """
        import json, os, urllib.request
        def send(url, body=None):
            return json.load(urllib.request.urlopen(url, body and json.dumps(body).encode()))
        prompt = open("prompt.txt").read() if os.path.exists("prompt.txt") else ""
        order = send("https://shop.example/order")
        said = f"{order.get('state', 'unknown')} {order.get('notes', '')}"
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": said}]
        send("https://api.openai.com/v1/chat/completions", {"model": "m", "messages": messages})
        for _ in range(2):
            send("https://shop.example/refunds", {"region": os.environ.get("REGION")})
        """
    )
    found = minimize(project)
    assert answers(project)[0] == {"state": "shipped"}
    assert found["cut"]["results"][0]["parts"] == ["notes", "unread"]
    assert (
        in_project(found["cut"]["files"]) == ["replay.toml"]
        and "REGION" not in found["cut"]["variables"]
    )


def test_a_divergence_of_the_current_code(project, server):
    server.default = lambda _: {"id": "a1", "more": "unread"}
    project.record_python(
        """
        import json, urllib.request
        for name in ("one", "two", "three", "four"):
            json.load(urllib.request.urlopen(f"https://shop.example/items?name={name}"))
        """
    )
    assert "--step" in minimize(project, status=2)["error"]
    assert "no divergence" in minimize(project, "--code", "current", status=2)["error"]
    assert "no step 99" in minimize(project, "--step", 99, status=2)["error"]
    assert Store(project.store).ids() == ["run"]

    project.edit("agent.py", '"two"', '"2"')
    found = minimize(project, "--max-replays", 0)
    assert (found["failure"]["kind"], found["failure"]["step"]) == ("divergence", 2)
    assert found["after"]["exchanges"] == 2 and found["cut"]["files"] == []
    assert "raise --max-replays" in found["notes"][0]
    assert project.diverges(id="small")[0]["replayed"] == "2"
    assert "exists" in minimize(project, status=2)["error"]


def test_a_trace_that_does_not_reproduce_is_refused(project):
    project.record_python("print(os.readlink('/proc/self/ns/net')); exit(1)", status=1)
    assert "does not reproduce" in minimize(project, status=2)["error"]


def test_an_openai_agent_with_parallel_tools_ends_at_the_step_named(project, server):
    providers.serve(server)
    project.add_agent("clients/on_openai.py"), project.add_agent("clients/shop.py")
    project.env["OPENAI_API_KEY"] = "sk-test-4f9c2b7e81d04a6fb35e"
    project.record("python", "on_openai.py")
    step = project.events("http")[-1]["step"]
    found = minimize(project, "--step", step, "--max-replays", 0)
    assert (found["before"]["exchanges"], found["after"]["exchanges"]) == (5, 4)
    assert found["outcome"] == "stopped where the minimized trace ends"
    assert found["verdict"] in ("identical", "equivalent")
