"""An agent on a terminal: it runs as it does bare, and its replay has a terminal too."""

import os
import signal
import termios
import time

import pytest

from replay_runner.trace.store import Store
from tests.support.leftovers import eventually
from tests.support.project import BIN
from tests.support.terminal import Terminal

RECORD = BIN / "replay", "record", "--id", "run", "--"
AGENT = "python", "agent.py"
ASKS = """
    import sys, time
    time.sleep(0.3)
    if not sys.stdin.isatty() or input("Refund 50? ") == "yes":
        call("/refund", {"amount": 50})
    print("finished")
"""
KEY_BY_KEY = """
    import os, signal, sys, termios, tty
    cooked = termios.tcgetattr(0)
    tty.setraw(0)
    os.write(1, b"ready\\r\\n")
    while (key := os.read(0, 100)) != b"q":
        if key == b"\\x1a":
            termios.tcsetattr(0, termios.TCSADRAIN, cooked)
            os.kill(0, signal.SIGTSTP)
            tty.setraw(0)
        os.write(1, f"got {key}\\r\\n".encode())
"""


def write_agent(project, source):
    project.add_agent("web.py")
    project.write("agent.py", "\n    from web import *" + source)


def on_terminal(project, *command, **options):
    return Terminal(command, cwd=project.root, env=project.env | {"TERM": "xterm"}, **options)


def as_bare(project, user, command=AGENT, status=0, **options):
    """Has the user do the same in a bare and a recorded run, and returns what both showed."""
    shown = []
    for prefix in ((), RECORD):
        with on_terminal(project, *prefix, *command, **options) as terminal:
            user(terminal)
            assert terminal.wait() == status, terminal.output
            shown.append(terminal.agents_output)
    assert shown[1] == shown[0]
    return shown[0]


def in_a_shell(project):
    project.env["PS1"] = "shell> "
    return on_terminal(project, "bash", "--norc", "--noediting", "-i")


def reproduces(project):
    return project.replay()["verdict"] != "diverged"


@pytest.mark.quick
def test_the_user_says_no(project, backend, server):
    write_agent(project, ASKS)
    shown = as_bare(project, lambda terminal: terminal.answer(r"50\? ", "nx\x7fo\r"))
    assert shown.endswith("o\r\nfinished\r\n") and not server.requests
    report = project.replay()
    assert report["verdict"] == "identical"
    assert project.stdout_of(report["replay_id"]) == "Refund 50? no\r\nfinished\r\n"
    project.edit("agent.py", "Refund 50", "Refund 500")
    report = project.replay("--code", "current", status=1)
    assert "Refund 500" in report["divergences"][0]["replayed"] and report["tolerated"] == []


def test_an_answer_waits_for_a_question_that_comes_later(project):
    write_agent(project, ASKS)
    as_bare(project, lambda terminal: terminal.answer(r"50\? ", "no\r"))
    project.edit("agent.py", "sleep(0.3)", "sleep(2)")
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_size_modes_and_a_resize(project, backend):
    write_agent(
        project,
        """
    import os, signal, termios
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
    print(termios.tcgetattr(0), *os.get_terminal_size(), "waiting")
    signal.sigwait([signal.SIGWINCH])
    print(*os.get_terminal_size())
    """,
    )

    def user(terminal):
        terminal.expect("101 31 waiting")
        terminal.resize(40, 120)

    shown = []
    for prefix in ((), RECORD):
        script = 'stty erase ^H -ixon; exec "$@"'
        with on_terminal(project, "sh", "-c", script, "sh", *prefix, *AGENT, size=(31, 101)) as t:
            user(t)
            assert t.wait() == 0
            shown.append(t.agents_output)
    assert shown[0] == shown[1] and shown[0].endswith("120 40\r\n")
    assert project.replay()["verdict"] == "identical"


def test_keys_come_one_by_one_and_the_modes_are_put_back(project, backend):
    write_agent(project, KEY_BY_KEY)

    def user(terminal):
        terminal.expect("ready")
        for key in ("a", "\x1b", "\x1b[A", "\x03", "\r"):
            terminal.type(key)
            terminal.expect("got .*\n")
        terminal.type("q")
        terminal.wait()
        is_recorded = b"replay: " in terminal.output
        assert (terminal.modes() == terminal.modes_at_start) == is_recorded

    assert "got b'\\x1b'\r\ngot b'\\x1b[A'\r\ngot b'\\x03'\r\n" in as_bare(project, user)
    assert project.replay()["verdict"] == "identical"


def test_the_modes_are_put_back_when_the_recorder_is_killed(project):
    write_agent(project, KEY_BY_KEY)
    with in_a_shell(project) as terminal:
        terminal.answer(
            "shell> ", "sh -c 'replay record -- python agent.py <&2 & echo $!; cat <&9' "
        )
        terminal.type("9< <(sleep 30)\r")
        runner = int(terminal.expect(r"\n(\d+)\r")[1])
        terminal.expect("ready")
        assert not terminal.modes()[3] & termios.ICANON
        os.kill(runner, signal.SIGKILL)
        assert eventually(lambda: terminal.modes() == terminal.modes_at_start)


def test_the_end_of_input_and_a_line_with_no_enter(project):
    write_agent(project, "\n    import sys\n    print('go')\n    print(repr(sys.stdin.read()))")
    keys = "one\x16\x15\rtwo\x04\x04"
    assert "'one\\x15\\ntwo'" in as_bare(project, lambda terminal: terminal.answer("go\r\n", keys))
    assert project.replay()["verdict"] == "identical"


WAYS_TO_WAIT = {
    "select": "select.select([0], [], [])",
    "epoll": "e = select.epoll(); e.register(0, select.EPOLLIN); e.poll()",
    "looking": "while not select.select([0], [], [], 0)[0]: time.sleep(0.05)",
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_an_agent_that_waits_before_it_reads(project, way):
    source = f"import select, time\nprint('go')\n{WAYS_TO_WAIT[way]}\nprint('read', input())"
    project.write("agent.py", source)
    assert "read it" in as_bare(project, lambda terminal: terminal.answer("go\r\n", "it\r"))
    assert reproduces(project)


def test_ctrl_c_reaches_the_agent_and_its_child_once(project, backend):
    script = "trap 'echo caught' INT; sh -c 'echo working; exec sleep 60'; echo ended $?"

    def user(terminal):
        terminal.expect("working\r\n")
        time.sleep(0.5)  # for it to start waiting
        terminal.type("\x03")

    shown = as_bare(project, user, ("bash", "-c", script))
    assert shown == "working\r\n^Ccaught\r\nended 130\r\n"
    assert project.replay()["verdict"] == "identical"


def test_ctrl_c_ends_the_callers_loop(project):
    with in_a_shell(project) as terminal:
        loop = "for n in 1 2; do replay record -- sh -c 'echo run $0; exec sleep 60' $n; done"
        terminal.answer("shell> ", f'bash -c "{loop.replace("$", "\\$")}"\r')
        terminal.answer("run 1", "\x03")
        terminal.expect("shell> ")
    assert len(Store(project.store).ids()) == 1


@pytest.mark.parametrize("source", [ASKS, KEY_BY_KEY], ids=["by line", "key by key"])
def test_ctrl_z_and_fg(project, source):
    write_agent(project, source)
    with in_a_shell(project) as terminal:
        terminal.answer("shell> ", "replay record --id run -- python agent.py\r")
        terminal.answer(r"50\? |ready", "\x1a")
        terminal.expect("Stopped")
        terminal.answer("shell> ", "echo $((6 * 7)); fg\r")
        terminal.expect("42\r\n.*agent.py\r\n")
        if source == ASKS:
            terminal.type("no\r")
        else:
            terminal.answer("got", "q")
        terminal.expect("recorded run: .*exit status 0")
    assert reproduces(project)


def test_what_is_typed_ahead_stays_for_the_shell(project):
    with in_a_shell(project) as terminal:
        agent = "sh -c 'read a; echo took $a; sleep 1'"
        terminal.answer("shell> ", f"replay record --id run -- {agent}\rone\recho $((6 * 7))\r")
        terminal.expect("took one")
        terminal.expect("shell> 42")
    assert [event["text"] for event in project.events("stdin")] == ["one\n"]


def test_in_the_background_nothing_is_read(project, server):
    write_agent(project, ASKS)
    with in_a_shell(project) as terminal:
        terminal.answer("shell> ", "replay record --id run -- python agent.py &\r")
        terminal.answer(r"50\? ", "sleep 0.5\ryes() { echo $((6 * 7)); }\ryes\r")
        terminal.answer("42", "fg\r")
        terminal.answer("agent.py\r\n", "no\r")
        terminal.expect("recorded run")
    assert not server.requests and reproduces(project)


def test_dev_tty_beside_piped_input_and_output(project, backend):
    agent = "read a; printf 'Sure? ' >/dev/tty; read b </dev/tty; echo $a $b"
    script = 'echo piped | "$@" | tr a-z A-Z'
    for prefix in ((), RECORD):
        with on_terminal(project, "sh", "-c", script, "sh", *prefix, "sh", "-c", agent) as terminal:
            terminal.answer(r"Sure\? ", "yes\r")
            assert terminal.wait() == 0
            assert terminal.agents_output == "Sure? yes\r\nPIPED YES\r\n"
    report = project.replay()
    assert report["verdict"] == "identical"
    assert project.stdout_of(report["replay_id"]) == "piped yes\n"


def test_a_window_that_is_closed(project):
    script = "trap 'echo saved > state; exit 4' HUP; echo ready; while :; do sleep 0.5; done"
    for prefix in ((), RECORD):
        (project.root / "state").unlink(missing_ok=True)
        with on_terminal(project, *prefix, "sh", "-c", script) as terminal:
            terminal.expect("ready\r\n")
            terminal.hang_up()
            assert terminal.process.wait(60) == 4
        assert (project.root / "state").read_text() == "saved\n"
    assert reproduces(project)


def test_many_pasted_lines(project):
    lines = "".join(f"line {number}\r" for number in range(300))
    command = "sh", "-c", "echo go; wc -l"
    shown = as_bare(project, lambda terminal: terminal.answer("go\r\n", lines + "\x04"), command)
    assert shown.endswith("line 299\r\n300\r\n") and reproduces(project)


def test_a_password_beside_piped_input_is_not_stored(project, server):
    write_agent(project, UNSEEN)
    with on_terminal(project, "sh", "-c", 'echo | "$@"', "sh", *RECORD, *AGENT) as terminal:
        terminal.answer("Password: ", "hunter2\r")
        assert terminal.wait() == 0
    assert b"hunter2" in server.requests[0].body and reproduces(project)
    cues = Store(project.store).open("run").facts("cue")
    assert cues and not any("hunter2" in cue.value for cue in cues)


def test_a_terminal_that_never_echoes_has_no_passwords_but_those_asked_for(project):
    agent = "printf 'Name: '; read a; printf 'Password: '; read b; echo hello $a"
    script = 'stty -echo; exec "$@"'
    with on_terminal(project, "sh", "-c", script, "sh", *RECORD, "sh", "-c", agent) as terminal:
        terminal.answer("Name: ", "Alice\r")
        terminal.answer("Password: ", "hunter2\r")
        assert terminal.wait() == 0
    typed = Store(project.store).open("run").stream_bytes("stdin")
    assert typed.startswith(b"Alice\n") and b"hunter2" not in typed and reproduces(project)


MASKED = """
    import os, tty
    tty.setraw(0)
    os.write(1, b"Password: ")
    word = b""
    while (keys := os.read(0, 100)) != b"\\r":
        word = word[:-1] if keys == b"\\x7f" else word + keys
        os.write(1, b"\\b \\b" if keys == b"\\x7f" else b"*" * len(keys))
    call("/login", {"word": word.decode()})
"""
UNSEEN = """
    import getpass
    call("/login", {"word": getpass.getpass()})
"""


@pytest.mark.parametrize("source", [UNSEEN, MASKED], ids=["getpass", "masked"])
def test_a_password_is_not_stored(project, server, source):
    write_agent(project, source)

    def user(terminal):
        terminal.expect("Password: ")
        for key in "hunteq\x7fr2\r":
            terminal.type(key)
            if source == MASKED and key != "\r":
                terminal.expect("[* ]")

    assert "hunte" not in as_bare(project, user)
    assert [b"hunter2" in request.body for request in server.requests] == [True, True]
    assert reproduces(project)
    trace = Store(project.store).open("run")
    assert trace.streams("stdin") and b"hunte" not in trace.stream_bytes("stdin")
    assert "hunte" not in project.cli("show", "run", "--json").stdout


def test_a_spinner_is_not_compared_but_its_result_is(project, server):
    server.routes["/slow"] = lambda _: time.sleep(0.5) or {}
    write_agent(
        project,
        """
    import itertools, threading
    slow = threading.Thread(target=call, args=["/slow", {}])
    slow.start()
    for frame in itertools.cycle("|/-"):
        print(f"\\r{frame} Working", end="", flush=True)
        slow.join(0.01)
        if not slow.is_alive():
            break
    print("\\r\\x1b[KPaid 50")
    """,
    )
    with on_terminal(project, *RECORD, *AGENT) as terminal:
        assert terminal.wait() == 0
    project.edit("agent.py", "join(0.01)", "join(0.2)")
    assert project.replay("--code", "current")["verdict"] == "equivalent"
    project.edit("agent.py", "Paid 50", "Paid 51")
    assert [d["replayed"].strip() for d in project.diverges()] == ["Paid 51"]
