"""A replay does without the folders that its recording never came near, and nobody can tell.

The agents tell a replay from a recording by their parent, which is then the init.
"""

import json

import pytest


@pytest.fixture
def large(project):
    for number in range(1200):
        project.write(f"data/{number // 600}/deep/{number}.txt", str(number))
    project.write("data/used/one.txt", "one")
    return project


def replays(project, *flags, status=0):
    """Returns how often the agent was started, and the replay's id."""
    done = project.cli("run", "run", "--backend", project.backend, "--json", *flags, status=status)
    return done.stderr.count("replaying run"), json.loads(done.stdout)["replay_id"]


def test_an_agent_that_stays_near_what_it_used_runs_once(large):
    large.record_python(
        "import os; print(open('data/used/one.txt').read(), sorted(os.listdir('data')))"
    )
    times, replay = replays(large)
    assert (times, large.stdout_of(replay)) == (1, "one ['0', '1', 'used']\n")


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ("print(open('data/1/deep/700.txt').read())", "700"),
        ("print(len(os.listdir('data/0')))", "1"),
        ("os.rename('data', 'old'); print(len(os.listdir('old/1/deep')))", "600"),
    ],
)
def test_an_agent_that_goes_further_than_it_did_finds_every_file(large, source, printed):
    large.write("agent.py", f"import os\nopen('data/used/one.txt')\nif os.getppid() == 1: {source}")
    large.record("python", "agent.py")
    times, replay = replays(large, status=1)
    assert (times, large.stdout_of(replay)) == (2, f"{printed}\n")
    assert len(list((large.store / "traces").iterdir())) == 2


@pytest.mark.parametrize(
    "path",
    ["to_to_file", "to_data/1/deep/700.txt", "absolute/../deep/700.txt", "data/0/deep/../../used"],
)
def test_a_file_behind_a_link_or_two_dots_is_found(large, path):
    root = large.write("agent.py", "").parent
    (root / "to_file").symlink_to("data/1/deep/700.txt")
    (root / "to_to_file").symlink_to("to_file")
    (root / "to_data").symlink_to("data")
    (root / "absolute").symlink_to(root / "data/1/deep")
    asks = f"if os.getppid() == 1 and os.path.exists({path!r}): print('found')"
    large.write("agent.py", f"import os\nopen('data/used/one.txt')\n{asks}")
    large.record("python", "agent.py")
    times, replay = replays(large, status=1)
    assert (times, large.stdout_of(replay)) == (2, "found\n")


def test_a_file_behind_a_link_that_only_the_replay_makes_and_removes_is_found(large):
    large.record_python("""
        if os.getppid() == 1:
            os.symlink(os.path.abspath("data/1"), link := "/tmp/tmpabcdefgh")
            if os.path.exists(f"{link}/deep/700.txt"):
                print("found")
            os.remove(link)
    """)
    times, replay = replays(large, status=1)
    assert (times, large.stdout_of(replay)) == (2, "found\n")


def test_a_replay_that_diverges_is_made_again_with_every_file(large):
    # No path that is given to bind() is noted.
    large.record_python(
        "import socket; socket.socket(socket.AF_UNIX).bind('data/0/deep/s'); print('bound')"
    )
    times, replay = replays(large)
    assert (times, large.stdout_of(replay)) == (2, "bound\n")
    assert len(list((large.store / "traces").iterdir())) == 2


@pytest.mark.parametrize("call", ["statvfs", "listxattr"])
def test_a_folder_that_was_only_asked_about_is_there(large, call):
    large.record_python(f"import os; os.{call}('data/0/deep')")
    assert replays(large)[0] == 1


def test_a_folder_that_the_recording_moved_comes_whole(large):
    large.record_python("import os; os.rename('data', 'old')")
    assert replays(large)[0] == 1


@pytest.mark.parametrize("flags", [("--code", "current"), ("--show-output",)])
def test_changed_code_and_shown_output_have_every_file_at_once(large, flags):
    large.write("agent.py", "import os\nif os.getppid() == 1: open('data/1/deep/700.txt')")
    large.record("python", "agent.py")
    assert replays(large, *flags)[0] == 1
