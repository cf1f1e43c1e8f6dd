"""Durations, process ids, reordered lines and derived ids: tolerated on evidence, and only then."""

import json
import uuid

import pytest

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.fields import body_fields
from replay_mocks.matching.provenance import CommandFacts, RunFacts
from replay_mocks.matching.rules import Rules

A, B = "0b0e7c3a-52f1-4d0e-9a55-6c1f3f1e2a10", "f47ac10b-58cc-4372-a567-0e02b2c3d479"


def run(code="", **facts):
    return RunFacts(1_798_000_000, inputs=lambda: [code.encode()], **facts)


def compare(old, new, recorded=None, replayed=None, at=(2, 2)):
    comparer = Comparer(Rules(), recorded or run(), replayed or run())
    trees = (body_fields(json.dumps({"v": value}).encode()) for value in (old, new))
    return comparer.compare(*trees, comparer.moment(*at))


def listed(comparison):
    assert not comparison.real
    return [(d.recorded, d.replayed) for d in comparison.tolerated]


def command(output="", took=0.5, *, parallel=False):
    return CommandFacts(("tool",), 1, 1 + took, output.encode, parallel, [0] * output.count("\n"))


@pytest.mark.parametrize(
    ("form", "old", "new"),
    [
        ("Wall time: {} seconds\nOutput:", "0.2040", "0.3177"),
        ("Wall time: {} seconds", "0.0000", "0.0123"),
        ("Wall time: {} seconds", "0.0000", "0.1200"),
        ("Wall time: {} seconds", "0", "0.1"),
        ("=== 1 failed, 2 passed in {}s ===", "0.12", "0.31"),
        ("Ran 3 tests in {}s", "0.001", "0.002"),
        ("the search took {}ms", "123", "97"),
        ("real\t0m{}s", "0.104", "0.131"),
        ('{{"elapsed": {}}}', "0.2391", "0.1877"),
        ('{{"duration_ms":{},"duration_api_ms":5}}', "1432", "1288"),
    ],
)
def test_a_measured_duration_is_tolerated_and_listed(form, old, new):
    assert listed(compare(form.format(old), form.format(new))) == [(old, new)]


@pytest.mark.parametrize(
    ("form", "old", "new"),
    [
        ("timeout: {} seconds", "0.2040", "0.3177"),
        ("timed out after {}s", "0.25", "0.75"),
        ("failed, retrying in {}s", "0.25", "0.75"),
        ("max latency: {}ms", "120", "150"),
        ("must be done in {}s", "0.25", "0.75"),
        ("refund {} EUR", "0.12", "0.31"),
        ("took {} items", "1", "2"),
        ("took {}", "1", "2"),
        ("{} passed in 0.12s", "1", "2"),
        ("Wall time: {} seconds", "0.5000", "0.2000"),
        ("Wall time: {} seconds", "0.2040", "2.3177"),
        ("Wall time: {} seconds", "2.2040", "0.3177"),
        ("a clip of duration: {}s", "0.37", "0.41"),
    ],
)
def test_another_number_of_that_shape_is_not(form, old, new):
    assert compare(form.format(old), form.format(new)).real


def test_a_wait_that_is_many_times_as_long_is_a_change():
    assert compare("took 0.12s", "took 40.13s", at=(2, 60)).real
    assert not compare("took 0.12s", "took 1.13s", at=(2, 60)).real


def test_a_duration_that_the_code_holds_is_a_change():
    texts = "took 0.25s", "took 0.75s"
    assert compare(
        *texts, run("T = 0.25; U = [0.25, 0.75]"), run("T = 0.75; U = [0.25, 0.75]")
    ).real
    choice = run("'took 0.25s' if quick else 'took 0.75s'")
    assert compare(*texts, choice, choice).real
    unrelated = run("rates = [0.25, 0.75]")
    assert not compare(*texts, unrelated, unrelated).real


def test_a_field_named_duration_must_be_close_to_what_has_just_ended():
    runs = run(exchanges=[(1, 1.41)]), run(exchanges=[(1, 1.02)])
    assert listed(compare({"duration_ms": 404}, {"duration_ms": 17}, *runs)) == [("404", "17")]
    assert compare({"duration_ms": 404}, {"duration_ms": 390}, *runs).real
    assert compare({"timeout_ms": 404}, {"timeout_ms": 17}, *runs).real


def test_what_a_command_says_of_itself_must_fit_into_its_life():
    texts = "1 passed in 0.12s", "1 passed in 0.91s"
    assert compare(*texts, *(run(commands=[command(text, 0.5)]) for text in texts)).real
    assert not compare(*texts, *(run(commands=[command(text, 0.95)]) for text in texts)).real


def test_a_change_beside_noise_is_shown_alone():
    form = "Chunk ID: {}\nWall time: {} seconds\nrefunded {}"
    (change,) = compare(form.format("94bcde", "0.2040", 5), form.format("32975f", "0.3177", 6)).real
    assert change.replayed_without_noise == form.format("94bcde", "0.2040", 6)


def test_a_pid_stands_only_for_the_same_process():
    runs = run(processes={"4711": "a", "4712": "b"}), run(processes={"7": "a", "8": "b"})
    assert listed(compare("started 4711", "started 7", *runs)) == [("4711", "7")]
    assert listed(compare({"pid": 4712}, {"pid": 8}, *runs)) == [("4712", "8")]
    assert compare("started 4711", "started 8", *runs).real
    assert compare("amount 4713", "amount 7", *runs).real
    edited = run("AMOUNT = 4711", processes={"4711": "a"}), run("AMOUNT = 7", processes={"7": "a"})
    assert compare("amount 4711", "amount 7", *edited).real


def test_lines_may_move_only_as_a_parallel_command_moved_them():
    def runs(old, new, *, parallel=True):
        return (run(commands=[command(text, parallel=parallel)]) for text in (old, new))

    old, new = "a\nb\nc\n", "c\na\nb\n"
    assert listed(compare(f"Output:\n{old}", f"Output:\n{new}", *runs(old, new)))
    assert compare(old, new, *runs(old, new, parallel=False)).real
    assert compare(old, new, *runs(old, old)).real, "the agent reordered them"
    assert compare(old, "c\na\nx\n", *runs(old, "c\na\nx\n")).real
    assert compare(old, "c\na\na\n", *runs(old, new)).real
    assert compare(f"{old}1\n2", f"{new}2\n1", *runs(old, new)).real


def test_a_version_5_uuid_must_follow_from_a_random_id():
    def request(thread, text, name=None):
        space = uuid.uuid5(uuid.NAMESPACE_OID, thread)
        item = {"id": f"msg_{uuid.uuid5(space, name or text)}", "content": [{"text": text}]}
        return {"input": [item], "thread": thread}

    assert len(listed(compare(request(A, "rules"), request(B, "rules")))) == 2
    (change,) = compare(request(A, "careful"), request(B, "careless")).real
    assert change.replayed == "careless"
    (change,) = compare(request(A, "rules", "order 1"), request(B, "rules", "order 2")).real
    assert change.path[-1] == "id"


def test_an_address_binds_only_as_an_object_shows_it():
    assert listed(compare("<Job at 0x7f3a5c1e2d90>", "<Job at 0x7fb8114c6d90>"))
    assert compare("wallet 0x7f3a5c1e2d90", "wallet 0x7fb8114c6d90").real


def test_version_7_uuids_that_differ_only_in_their_time_must_be_of_their_runs():
    def made(at):
        time = f"{int((1_798_000_000 + at) * 1000):012x}"
        return f"{time[:8]}-{time[8:]}-74d1-a5bb-9856c926bbc3"

    assert listed(compare(made(1.2), made(1.1)))
    assert compare(made(-50.2), made(-50.1)).real
    assert compare(made(1.2), made(1.2)[:-1] + "4").real


def test_an_unchanged_agents_own_names_bind_wherever_they_show():
    def installed(program="1.0", code=""):
        return run(code, own_paths=("/tmp/coder", "/home/a/.coder"), program=program)

    form = "ID: {0}. Output is in /tmp/coder-0/tasks/{0}.output. pwd > /tmp/coder-{1}-cwd"
    old, new = form.format("b35bkq35o", "12ab"), form.format("byz2rdukk", "9f00")
    assert len(listed(compare(old, new, installed(), installed()))) == 2
    assert compare(old, new).real
    assert compare(old, new, installed(), installed("1.1")).real
    assert compare(old, new, installed(), installed(code="task byz2rdukk")).real
    assert compare(
        old, new.replace("ID: byz2rdukk", "ID: bqqqqqqqq"), installed(), installed()
    ).real
    for paths in ("/tmp/coders/aaaa", "/tmp/coders/bbbb"), ("/tmp/coder/notes", "/tmp/coder/plan"):
        assert compare(*paths, installed(), installed()).real


def test_commands_that_differ_in_a_pid_and_a_descriptor_have_one_outline():
    comparer = Comparer(Rules(), run(processes={"4711": "agent"}), run(processes={"2": "agent"}))
    start = ["/proc/self/exe", "--codex-run-as-process-setup"]
    old, new = [*start, "48", "4711", "ls"], [*start, "45", "2", "ls"]
    assert comparer.outline(old) == comparer.outline(new) != comparer.outline([*new[:-1], "rm"])
    assert listed(comparer.compare(old, new, comparer.moment(1, 1))) == [
        ("48", "45"),
        ("4711", "2"),
    ]
    assert comparer.compare(["head", "-n", "48"], ["head", "-n", "45"], comparer.moment(1, 1)).real


def test_an_edit_elsewhere_does_not_make_noise_a_change():
    runs = run("x = 1", processes={"4711": "a"}), run("x = [0, 7] # e94bcde1", processes={"7": "a"})
    form = "Chunk ID: {}\nWall time: {} seconds\npid {}"
    texts = form.format("94bcde", "0.0000", 4711), form.format("32975f", "0.3177", 7)
    assert len(listed(compare(*texts, *runs))) == 3
    assert compare("Chunk ID: 94bcde\nText", "Chunk ID: 32975f\nText").real


def test_codexs_workspaces_may_be_absent_but_not_changed():
    def metadata(turn, **workspaces):
        fields = {"turn_id": turn, **workspaces, "model": "m"}
        return {"x-codex-turn-metadata": json.dumps(fields, separators=(",", ":"))}

    clean, changed = ({"/w": {"has_changes": value}} for value in (False, True))
    assert len(listed(compare(metadata(A, workspaces=clean), metadata(B)))) == 2
    assert len(listed(compare(metadata(A), metadata(B, workspaces=clean)))) == 2
    assert compare(metadata(A, workspaces=clean), metadata(B, workspaces=changed)).real


def test_codexs_session_binds_in_the_call_that_names_it_and_nowhere_else():
    comparer = Comparer(Rules(), run(), run())
    call = '{{"session_id": {}}}'.format

    def weighed(old, new):
        return comparer.compare(old, new, comparer.moment(1, 1))

    assert weighed(call(29310), call(94768)).real
    running = "Process running with session ID {}\n".format
    comparer.accept(weighed(running(29310), running(94768)))
    assert not weighed(call(29310), call(94768)).real
    assert weighed(call(29310), call(94769)).real
    assert comparer.substitutions[rb"session_id\":29310"] == rb"session_id\":94768"


def test_codexs_token_count_follows_from_its_output():
    runs = run(processes={"23469": "a"}), run(processes={"24": "a"})
    form = "Done\nOriginal token count: {}\nOutput:\n{}\n".format
    assert listed(compare(form(2, 23469), form(1, 24), *runs)) == [("2", "1"), ("23469", "24")]
    assert compare(form(2, 23469), form(9, 24), *runs).real
