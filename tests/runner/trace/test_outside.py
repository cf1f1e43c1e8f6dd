from replay_runner.trace.events import Fact
from replay_runner.trace.outside import outside_run
from replay_runner.trace.store import Store


def test_an_outside_trace_is_whole_without_an_exit_unless_it_is_open_or_has_a_gap(tmp_path):
    store = Store(tmp_path)
    writers = {name: store.create(name) for name in ("whole", "gap", "open")}
    for writer in writers.values():
        writer.append(outside_run("gateway", 1e9, bytes(32), lacks=["traffic"]))
    writers["gap"].append(Fact(name="gap", value="the disk was full"))
    writers["whole"].close()
    writers["gap"].close()

    assert [name for name in writers if store.open(name).complete] == ["whole"]
    assert store.open("whole").run.lacks == ("stdout", "exit", "files", "connections", "traffic")
