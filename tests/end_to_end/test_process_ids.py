"""A process that the model names by its id is the same process in a replay."""

import json

import pytest

from replay_mocks.exchange import Body
from replay_runner.engine.replaying.process_ids import ProcessIds

AGENT = """
    import subprocess, time
    def shell(line):
        return subprocess.run(["bash", "-c", line], stdout=subprocess.PIPE, text=True).stdout
    started = shell("exec 3>&1 >/dev/null; {} 3>&- & echo started $! >&3")
    time.sleep(0.5)
    with urllib.request.urlopen(URL + "/model", json.dumps([started]).encode()) as stream:
        line = "".join(json.loads(event[5:])["delta"] for event in stream if event.strip())
    chat(line, shell(line))
"""


@pytest.mark.parametrize("start", ["sleep 5", "{ cd . && sleep 5; true; } 3>&-"])
def test_a_model_stops_the_process_that_it_started(project, backend, server, start):
    def model(request):
        pid = json.loads(request.seen.body)[0].split()[1]
        line = f"cat /proc/{pid}/comm; kill -9 {pid} && echo stopped"
        pieces = (json.dumps({"delta": line[at : at + 3]}) for at in range(0, len(line), 3))
        return request.stream(f"data: {piece}\n\n".encode() for piece in pieces)

    server.routes["/model"] = model
    project.record_python(AGENT.format(start))
    assert "stopped" in json.dumps(project.show(step=project.events("llm")[-1]["step"]))
    report = project.replay()
    assert "the id of the same process" in {item["reason"] for item in report["tolerated"]}


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        ("kill 4711 9", "kill 57 3"),
        (r"cd x\nkill -9 -4711", "kill -9 -57"),
        ("kill -s 9 4711; refund 4711", "kill -s 9 57"),
        ("ps -o pid,cmd -p 4711,12", "ps -o pid,cmd -p 57,12"),
        ("tail --pid=4711", "--pid=57"),
        ("refund 4711, skill 4711, steps 4711, kill 47110, kill 4711x", None),
    ],
)
def test_only_a_number_that_a_command_takes_for_a_process_is_replaced(answer, wanted):
    ids = ProcessIds({"4711": "sleep#1", "9": "sh#1"}, {"sleep#1": 57, "sh#1": 3})
    found = ids.substitutions(Body(answer.encode()))
    assert [new.decode() for new in found.values()] == ([wanted] if wanted else [])


def test_a_background_command_belongs_to_its_shell_however_late_it_starts(project):
    project.write("delay", "0.3")
    project.record_python("""
        import subprocess
        line = "(read -t $(<delay) <> <(:); /bin/true; :) & read -t 0.15 <> <(:); :"
        subprocess.run(["bash", "-c", line], stdout=subprocess.PIPE)
    """)
    shell, late = project.events("command")
    assert late["parent_step"] == shell["step"]
    project.write("delay", "0.01")
    assert project.replay("--code", "current")["verdict"] == "identical"
