"""Whatever an agent does to files, its trace has each change, and its replay makes them again."""

import os
import random
import stat

import pytest

from tests.support import coding


def plant(folder, chance, depth=0):
    folder.mkdir(exist_ok=True)
    for name in "abc":
        kind = chance.choice(["folder", "folder", "file", "link", "none"])
        if kind == "folder" and depth < 2:
            plant(folder / name, chance, depth + 1)
        elif kind == "link":
            (folder / name).symlink_to(chance.choice("abc"))
        elif kind != "none":
            (folder / name).write_text(f"{depth}{name}")


def state(folders):
    found = {}
    for top in folders:
        for folder, names, files in os.walk(top):
            for path in (os.path.join(folder, name) for name in names + files):
                mode = os.lstat(path).st_mode
                if stat.S_ISREG(mode):
                    with open(path) as file:
                        found[path] = mode, file.read()
                else:
                    found[path] = os.readlink(path) if stat.S_ISLNK(mode) else mode
    return found


@pytest.mark.parametrize("seed", range(6 * int(os.environ.get("FUZZ_SCALE", 1))))
def test_seeded_changes_in_tracked_ignored_and_outside_folders(project, seed):
    folders = [project.root / "tracked", project.root / "ignored", project.root.parent / "beside"]
    for folder in folders:
        plant(folder, random.Random(f"{seed} {folder.name}"))
    project.add_agent("shuffler.py")
    coding.commit_all(project, ignored=["ignored"])
    before = state(folders)

    project.record("python", "shuffler.py", seed, *folders)

    after = state(folders)
    differing = {p for p in before | after if before.get(p, "absent") != after.get(p, "absent")}
    logged = {
        os.path.join(project.root, event["path"]): event["written_by"]
        for event in project.events("file")
    }
    assert differing and logged == dict.fromkeys(differing, "")
    assert project.replay()["verdict"] == "identical"
    assert project.replay("--code", "current")["verdict"] == "identical"
    assert state(folders) == after


def test_a_key_in_a_variable_keeps_its_public_start(project, server):
    project.env["MODEL_API_KEY"] = key = "sk-ant-api03-0123456789abcdefghijklmnopqrstuv"
    project.record_python("""
        key = os.environ["MODEL_API_KEY"]
        call("/small" if key.startswith("sk-ant-api03-") else "/large", {"key": key})
    """)
    assert project.replay()["verdict"] == "identical"
    assert key not in project.cli("show", "run", "--step", "1", "--json").stdout


def test_current_code_beside_the_project_is_run_and_so_is_a_changed_setting(project):
    library = project.write("../library/amounts.py", "REFUND = 10")
    setting = project.write("../home/.agent/note.txt", "old")
    project.record_python("""
        import sys
        sys.path.insert(0, "../library")
        import amounts
        note = open(os.path.expanduser("~/.agent/note.txt")).read()
        call("/refunds", {"amount": amounts.REFUND, "note": note})
    """)
    setting.write_text("new")
    library.write_text("REFUND = 9999")
    assert project.replay()["verdict"] == "identical"
    assert [(d["recorded"], d["replayed"]) for d in project.diverges()] == [
        (10, 9999),
        ("old", "new"),
    ]


def test_what_a_wrapper_writes_among_an_installed_agents_state_is_compared(project):
    project.write("agent.sh", "mkdir ~/.cp; echo 10 > ~/.cp/amount; exec cp /proc/uptime ~/.cp/log")
    project.record("sh", "agent.sh")
    assert project.show()["run"]["installed_as"] == "cp"
    assert project.replay()["verdict"] == "equivalent"
    project.edit("agent.sh", "10", "9999")
    assert [d["replayed"] for d in project.diverges()] == ["9999\n"]


def test_listing_a_folder_that_the_recording_only_saw_diverges_for_the_users_code(project):
    project.write("../home/notes/a.txt", "")
    project.record_python("os.path.isdir(notes := os.path.expanduser('~/notes'))\n# more")
    project.edit("agent.py", "# more", "os.listdir(notes)")
    assert [d["cause"] for d in project.diverges()] == ["file not in the recording"]


def test_an_installed_agents_commands_diverge_when_its_input_changes_them(project):
    project.write("amounts", "10\n20\n")
    project.record("xargs", "-a", "amounts", "-n", "1", "test")
    assert project.show()["run"]["installed_as"] == "xargs"
    project.write("amounts", "10\n9999\n")
    assert [(d["recorded"], d["replayed"]) for d in project.diverges()] == [("20", "9999")]
    project.write("amounts", "10\n")
    assert [d["cause"] for d in project.diverges()] == ["command not run"]


def test_an_installed_agents_own_queries_may_vary_while_its_input_is_the_same(project):
    project.record("xargs", "-a", "/proc/uptime", "-n", "1", "test")
    report = project.replay()
    assert report["verdict"] == "equivalent"
    assert all("started it for itself" in item["reason"] for item in report["tolerated"])


def test_a_folder_that_an_installed_agents_changed_input_has_it_list_diverges(project):
    notes = project.write("../home/notes/a.txt", "").parent
    project.write("job.sh", f"test -d {notes}; exec find . -maxdepth 1 -false")
    project.record("sh", "job.sh")
    project.edit("job.sh", "find .", f"find {notes}")
    assert "file not in the recording" in [d["cause"] for d in project.diverges()]


def test_what_an_installed_agents_shell_writes_among_its_state_is_compared(project):
    project.write("job.sh", "mkdir ~/.xargs; echo careful > ~/.xargs/rules")
    project.write("jobs", "job.sh")
    project.record("xargs", "-a", "jobs", "sh")
    project.edit("job.sh", "careful", "careless")
    assert [d["replayed"] for d in project.diverges()] == ["careless\n"]


def test_a_command_that_an_installed_agent_ends_early_shows_by_what_follows(project):
    project.write("job.sh", "exec sleep 0.1")
    project.record("timeout", "3", "sh", "job.sh")
    project.edit("job.sh", "0.1", "30")
    assert "exit changed" in [found["cause"] for found in project.diverges()]
