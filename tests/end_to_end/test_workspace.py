import os
import shutil
import subprocess
import sys


def test_a_replay_starts_from_the_state_before_the_run(project, backend):
    project.write("count.txt", "1")
    project.write("old.txt", "to be removed")
    done = project.record_python("""
        print(os.path.exists("done.flag"), open("count.txt").read(), os.path.exists("old.txt"))
        call("/work", {})
        open("done.flag", "w").close()
        open("count.txt", "w").write("2")
        os.remove("old.txt")
    """)
    assert done.stdout == "False 1 True\n"
    assert (project.root / "count.txt").read_text() == "2"
    changes = [(e["path"], e["change"], e["program"]) for e in project.events("file")]
    assert changes == [
        ("count.txt", "changed", "python"),
        ("done.flag", "created", "python"),
        ("old.txt", "deleted", "python"),
    ]
    assert project.replay()["verdict"] == "identical"
    assert project.replay("--code", "current")["verdict"] == "identical"

    project.edit("agent.py", 'write("2")', 'write("3")')
    assert project.replay()["verdict"] == "identical"
    (divergence,) = project.diverges()
    assert (divergence["cause"], divergence["recorded"], divergence["replayed"]) == (
        "file changed", "2", "3",
    )  # fmt: skip


def test_environment_and_input_are_given_back(project, backend):
    project.env["MOOD"] = "recorded"
    done = project.record("sh", "-c", 'echo "$MOOD"; cat; pwd', stdin="line\nno newline")
    assert done.stdout == f"recorded\nline\nno newline{project.root}\n"
    project.env["MOOD"] = "later"
    assert project.replay()["verdict"] == "identical"


def test_a_failure_that_repeats_is_reproduced_and_another_exception_is_not(project):
    project.record_python("call('/a')\nraise KeyError('x')", status=1)
    report = project.replay()
    assert (report["verdict"], report["outcome"]) == ("identical", "exit status 1, KeyError")
    project.edit("agent.py", "call('/a')\nraise KeyError", "raise ValueError")
    first, second = project.diverges()
    assert (first["path"], first["replayed"]) == ("exit", "exit status 1, ValueError")
    assert second["kind"] == "missing"


def test_what_others_write_during_a_recording_is_not_the_agents(project, server):
    server.routes["/a"] = lambda _: {"saved": project.write("editor.txt", "x").name}
    project.record_python("call('/a'); open('mine.txt', 'w').close()")
    changes = [(event["path"], event["written_by"]) for event in project.events("file")]
    assert changes == [("mine.txt", ""), ("editor.txt", "another process")]
    report = project.replay()
    assert report["verdict"] == "identical"
    assert report["not_compared"] == [
        "editor.txt, which something other than the agent changed during the recording"
    ]


def test_a_moved_project_with_its_own_environment_replays_at_the_old_path(project, backend):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True
    )
    (site,) = project.root.glob(".venv/lib/*/site-packages")
    (site / "library.py").write_text("NAME = 'from the venv'")
    (site / "library-1.0.dist-info").mkdir()
    project.write(
        "sub/agent.py",
        "import library, os; print(library.NAME)",
    )
    done = project.record("../.venv/bin/python", "agent.py", cwd=project.root / "sub")
    assert done.stdout == "from the venv\n"
    (site / "library-1.0.dist-info").rename(site / "library-2.0.dist-info")
    project.root = project.root.rename(project.root.with_name("moved"))
    report = project.replay("--code", "current")
    assert report["verdict"] == "identical"
    assert report["contrasts"] == [
        {"kind": "package", "name": "library", "recorded": "1.0", "replayed": "2.0"}
    ]


def test_a_mounted_file_is_read_as_it_is_now_and_any_other_as_it_was(project):
    for name in ("mounted", "held"):
        project.write(f"../home/.tool/{name}", f"old {name}\n")
    project.write("replay.toml", '[sandbox]\nmounts = ["~/.tool/mounted"]')
    project.record("sh", "-c", "cat ~/.tool/mounted ~/.tool/held")
    assert project.replay()["verdict"] == "identical"
    for name in ("mounted", "held"):
        project.write(f"../home/.tool/{name}", f"new {name}\n")
    assert project.stdout_of(project.replay(status=1)["replay_id"]) == "new mounted\nold held\n"


def test_links_modes_and_left_out_folders_look_the_same(project):
    project.write(
        "tool.sh", "#!/bin/sh\nls -A; cat link; ln -s /etc/hosts made; mkdir -m 0 shut"
    ).chmod(0o755)
    project.write(".git/HEAD", "0123abcd")
    project.write("real", "through the link")
    os.symlink("real", project.root / "link")
    assert "through the link" in project.record("./tool.sh").stdout
    assert project.show()["run"]["git_commit"] == "0123abcd"
    shutil.rmtree(project.root / ".git")
    assert project.replay()["verdict"] == "identical"


def test_the_time_limit_stops_a_hang_and_the_hang_is_reproduced(project, backend):
    project.write("replay.toml", "[sandbox]\ntimeout = 1.5")
    done = project.record("sh", "-c", "echo waiting; sleep 600", status=137)
    assert "set `timeout` under [sandbox]" in done.stderr
    assert project.replay()["outcome"] == "stopped at the time limit"


def test_modes_and_datagrams_count_and_unwatched_writes_are_named(project):
    project.write(".git/config", "")
    project.record_python("open('key', 'w').close()\nos.chmod('key', 0o600)\n# more")
    project.edit("agent.py", "0o600", "0o666")
    more = """
import socket, subprocess
socket.socket(type=socket.SOCK_DGRAM).sendto(b"refunds:1|c", ("127.0.0.1", 8125))
for path in ".git/config", os.path.expanduser("~/.bashrc"):
    open(path, "w").close()
"""
    project.edit("agent.py", "# more", more)
    report = project.replay("--code", "current", status=1)
    assert [(d["subject"], d["replayed"]) for d in report["divergences"]] == [
        ("127.0.0.1:8125", "blocked"),
        ("key", "file created, mode 666"),
        (f"{project.env['HOME']}/.bashrc", "file created, mode 644"),
    ]
    assert report["not_compared"][0].endswith("to .git")


def test_what_outlives_the_agent_is_named(project):
    # The wait uses only builtins: a command in it would be a step, run a varying number of times.
    script = 'sleep 9 >/dev/null 2>&1 & until [ "$is" = sleep ]; do read is </proc/$!/comm; done'
    assert "still running, and not recorded: sleep" in project.record("sh", "-c", script).stderr
    assert project.replay()["not_compared"] == ["what sleep would have done after the agent's exit"]
