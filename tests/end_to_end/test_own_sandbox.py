"""An agent that starts a sandbox of its own, as Codex does, replays on the local backend."""

NESTED = (
    "bwrap --unshare-user --unshare-pid --unshare-net --as-pid-1 --ro-bind / / --dev /dev "
    '--proc /proc --bind "$PWD" "$PWD"'
)


def test_a_nested_sandbox_starts_with_the_same_user_and_process_ids(project):
    project.write("inner.sh", "id -u; echo $$; sh -c 'echo $$'; cat /proc/1/comm; echo 1 > made")
    project.write("agent.sh", f"{NESTED} --cap-drop ALL sh inner.sh")
    recorded = project.record("sh", "agent.sh")
    assert recorded.stdout.split()[1:] == ["1", "3", "sh"]
    assert project.stdout_of(project.replay()["replay_id"]) == recorded.stdout

    project.edit("inner.sh", "echo 1 >", "echo 2 >")
    assert [divergence["subject"] for divergence in project.diverges()] == ["made"]


def test_it_gives_the_agent_no_rights_in_a_replay(project):
    project.write("agent.sh", f"{NESTED} true")
    project.record("sh", "agent.sh")
    project.write("inner.sh", """
        echo started
        mount -o remount,rw /proc; mount -o remount,bind,rw /proc
        mount -o remount,bind,rw /usr
        for path in /proc/sys/kernel/core_pattern /usr/bin; do
            python -c "import os; print(os.access('$path', os.W_OK))"
        done
    """)  # fmt: skip
    project.write("agent.sh", f"""
        grep ^Cap /proc/self/status | cut -f2 | sort -u
        {NESTED} --cap-add ALL sh inner.sh
    """)  # fmt: skip
    report = project.replay("--code", "current", status=1)
    assert project.stdout_of(report["replay_id"]).split() == ["0" * 16, "started", "False", "False"]


def test_files_are_known_by_their_names_outside_the_sandbox(project):
    """bubblewrap also makes the folder `cover` here, before its root is in place."""
    project.write("../home/notes/a b/read.txt", "read\n")
    journal = project.write("../home/notes/a b/journal.txt", "monday\n")
    project.write("agent.sh", """
        bwrap --unshare-user --ro-bind /usr /usr --ro-bind /bin /bin \\
            --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 \\
            --bind "$HOME/notes/a b" /notes --bind "$PWD" /work --tmpfs /work/cover \\
            sh -c 'echo tuesday >> /notes/journal.txt; cat /notes/read.txt /notes/journal.txt'
        rmdir cover
    """)  # fmt: skip
    recorded = project.record("sh", "agent.sh")
    assert recorded.stdout == "read\nmonday\ntuesday\n"
    changes = {event["path"]: event["change"] for event in project.events("file")}
    assert changes == {str(journal.resolve()): "changed"}
    assert project.stdout_of(project.replay()["replay_id"]) == recorded.stdout
