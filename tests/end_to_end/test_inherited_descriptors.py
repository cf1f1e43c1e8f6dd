"""The descriptors beside the standard streams that an agent inherits."""

import sys

import pytest

from replay_runner.trace.store import Store
from tests.support.edits import causes_after, passes_after


def with_descriptors(redirections):
    return "sh", "-c", f'exec "$@" {redirections}', "sh"


@pytest.mark.quick
def test_what_is_written_to_an_inherited_descriptor_counts(project, backend, tmp_path):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.record_python(
        """
        import subprocess
        os.write(3, b"paid 10\\n")
        os.writev(os.dup(4), [b"sent ", b"20\\n"])
        subprocess.run("cat >&4", shell=True, pass_fds=[4], input=b"kept 30\\n")
        with open("/dev/fd/3", "a") as again:
            again.write("left 40\\n")
        os.write(5, b"to nobody"), open(os.devnull, "w").write("nor this")
        """,
        wrapper=with_descriptors('3>> "$STATUS" 4>&3 5> /dev/null'),
    )
    for number in "10", "20", "30", "40":
        assert causes_after(project, number, "9999") == [("file changed", "files./dev/fd/3")]
    assert passes_after(project, "nobody", "no one")["verdict"] == "identical"
    assert status.read_text() == "paid 10\nsent 20\nkept 30\nleft 40\n"


def test_an_inherited_file_that_is_also_opened_by_name_is_no_false_alarm(project, tmp_path):
    project.env["STATUS"] = str(tmp_path / "status")
    project.record_python(
        "open(os.environ['STATUS'], 'a').write('by name')  # once",
        wrapper=with_descriptors('9>> "$STATUS"'),
    )
    assert passes_after(project, "once", "only")["verdict"] == "identical"
    new = causes_after(project, "  #", "; os.write(9, b'new')  #")
    assert new == [("file created", "files./dev/fd/9")]


def test_every_way_of_writing_to_an_inherited_file_counts(project, tmp_path):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.write("a.txt", "sent 30\n"), project.write("b.txt", "sent 31\n")
    project.write("c.txt", "kept 60\n"), project.write("d.txt", "kept 61\n")
    project.record_python(
        """
        import subprocess
        os.write(os.dup2(3, 77), b"paid 10\\n")
        os.sendfile(3, os.open("a.txt", os.O_RDONLY), None, 999)
        subprocess.run(["cat"], stdin=open("c.txt"), stdout=3, check=True)
        os.pwrite(3, b"left 20\\n", 24)
        os.pwritev(77, [b"owed ", b"50\\n"], 32)
        """,
        wrapper=with_descriptors('3> "$STATUS"'),
    )
    edits = (
        ("10", "9"),
        ("a.txt", "b.txt"),
        ("c.txt", "d.txt"),
        ("20", "9"),
        ("24", "0"),
        ("50", "9"),
    )
    for old, new in edits:
        assert set(causes_after(project, old, new)) == {("file changed", "files./dev/fd/3")}
    assert passes_after(project, "77", "88")["verdict"] == "identical"
    assert status.read_text() == "paid 10\nsent 30\nkept 60\nleft 20\nowed 50\n"


def test_every_way_of_sending_on_an_inherited_socket_counts(project):
    project.write("big.txt", "".join(f"line {number}\n" for number in range(100_000)))
    project.write(
        "parent.py",
        "import os, socket, subprocess, sys\n"
        "theirs, ours = socket.socketpair()\n"
        "child = subprocess.Popen(sys.argv[1:], pass_fds=[theirs.fileno()])\n"
        "theirs.close()\n"
        "open(os.environ['GOT'], 'wb').write(ours.makefile('rb').read())\n"
        "sys.exit(child.wait())",
    )
    project.env["GOT"] = str(got := project.root.parent / "got")
    project.record_python(
        """
        import socket
        parent = socket.socket(fileno=3)
        parent.sendmsg([b"paid ", b"10\\n"])
        parent.sendmsg([b"owed 20\\n"], [], socket.MSG_NOSIGNAL)
        parent.send(b"left 30\\n")
        parent.settimeout(60)
        parent.sendfile(open("big.txt", "rb"), 7)
        """,
        wrapper=(sys.executable, "parent.py"),
    )
    for number in "10", "20", "30", "7":
        assert set(causes_after(project, number, "14")) == {("file changed", "files./dev/fd/3")}
    assert passes_after(project, "parent", "caller")["verdict"] == "identical"
    assert got.read_text().startswith("paid 10\nowed 20\nleft 30\nline 1\n")


def test_seeks_and_cuts_of_an_inherited_file_count(project, tmp_path):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.record_python(
        """
        os.write(3, b"paid nothing yet")
        os.lseek(3, 5, os.SEEK_SET), os.write(3, b"ten")
        os.lseek(3, -2, os.SEEK_END), os.write(3, b"!")
        os.ftruncate(3, 8)
        """,
        wrapper=with_descriptors('3> "$STATUS"'),
    )
    for old, new in ("3, 5", "3, 0"), ("-2", "-9"), ("3, 8", "3, 0"):
        assert set(causes_after(project, old, new)) == {("file changed", "files./dev/fd/3")}
    buffered = 'open(3, "ab", 0, closefd=False).write(b"paid'
    assert passes_after(project, 'os.write(3, b"paid', buffered)["verdict"] == "identical"
    assert status.read_text() == "paid ten"


@pytest.mark.parametrize(
    "writing",
    [
        "import mmap; os.ftruncate(3, 7); mmap.mmap(3, 7)[:] = b'paid 10'",
        "out, into = os.pipe(); os.write(into, b'paid 10'); os.splice(out, 3, 7)",
    ],
    ids=["mmap", "splice"],
)
def test_a_write_that_cannot_be_seen_passes_only_with_unchanged_code(project, tmp_path, writing):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.record_python(writing, wrapper=with_descriptors('3<> "$STATUS"'))
    assert project.replay()["verdict"] == "equivalent"
    assert causes_after(project, "10", "99") == [("write that cannot be compared", "unseen")]
    assert status.read_text() == "paid 10"


def in_bash(line):
    return "bash", "-c", line, "bash"


def test_a_high_descriptor_counts_if_the_agent_is_told_its_number(project, backend, tmp_path):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.record_python(
        """
        import contextlib, sys
        with contextlib.suppress(OSError):
            os.write(int(os.environ["AUDIT_FD"]), b"paid 10\\n")
        with contextlib.suppress(OSError), open(sys.argv[1], "w") as piped:
            piped.write("sent 20\\n")
        """,
        wrapper=in_bash('AUDIT_FD=200 "$@" >(cat >> "$STATUS") 200>> "$STATUS"; wait $!'),
    )
    assert status.read_text() == "paid 10\nsent 20\n"
    assert project.replay()["verdict"] == "identical"
    assert causes_after(project, "10", "9999") == [("file changed", "files./dev/fd/200")]
    assert causes_after(project, "20", "9999") == [("file changed", "files./dev/fd/63")]
    assert status.read_text() == "paid 10\nsent 20\n"


def test_a_high_descriptor_that_was_only_leaked_is_not_followed(project, tmp_path):
    project.env |= {"STATUS": str(tmp_path / "status"), "LS_COLORS": "di=01;34:ln=01;36"}
    project.record_python("pass", wrapper=in_bash('"$@" 34> "$STATUS" 9> "$STATUS"'))
    assert Store(project.store).open("last").run.descriptors == (9,)


def test_the_report_names_an_input_that_came_through_a_descriptor(project):
    project.record_python(
        "import sys; print(open(sys.argv[1]).read())", wrapper=in_bash('"$@" <(echo ticket)')
    )
    report = project.replay(status=1)
    assert [found["path"] for found in report["divergences"]] == ["stdout"]
    [advice] = report["not_compared"]
    assert "/dev/fd/63" in advice and "on stdin" in advice
