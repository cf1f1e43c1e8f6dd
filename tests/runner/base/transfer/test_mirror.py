import contextlib
import os
import shutil
import socket
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_runner.base.transfer.file_stream import FileStream
from replay_runner.base.transfer.mirror import Mirror


@contextlib.contextmanager
def wires():
    near, far = socket.socketpair()
    with near, far:
        yield FileStream(near), FileStream(far), near


class Pair:
    def __init__(self, folder, covered=()):
        self.host, self.copy = folder / "host", folder / "copy"
        self.host.mkdir()
        self.ours = Mirror(self.host, covered, is_copy=False)
        self.theirs = Mirror(self.copy, covered, is_copy=True)

    def _carry(self, sender, receiver):
        with ThreadPoolExecutor(1) as pool, wires() as (out, into, _):
            sent = pool.submit(sender.send, out)
            receiver.receive(into)
            sent.result()

    def send(self):
        self._carry(self.ours, self.theirs)

    def fetch(self):
        self._carry(self.theirs, self.ours)


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


def state(root):
    found = {}
    for folder, folders, files in root.walk():
        for path in (folder / name for name in folders + files):
            status = path.lstat()
            is_file = stat.S_ISREG(status.st_mode)
            content = path.readlink() if path.is_symlink() else is_file and path.read_bytes()
            found[str(path.relative_to(root))] = status.st_mode, status.st_mtime_ns, content
    return found


def change(root, verb, path, other):
    place = root / path
    if any(parent.is_symlink() for p in (place, root / other) for parent in p.parents):
        return
    with contextlib.suppress(OSError):
        match verb:
            case "write" if not place.is_symlink():
                place.write_text(other)
            case "mkdir":
                place.mkdir(parents=True)
            case "link":
                place.symlink_to(other)
            case "remove":
                shutil.rmtree(place) if stat.S_ISDIR(place.lstat().st_mode) else place.unlink()
            case "move":
                place.rename(root / other)
            case "chmod" if not place.is_symlink():
                place.chmod(0o750)


PATHS = st.sampled_from(["a", "-b", "a/c", "a/c/d", "a.e", "-b/f\n"])
VERBS = st.sampled_from(["write", "mkdir", "link", "remove", "move", "chmod"])


@settings(max_examples=150)
@given(st.lists(st.lists(st.tuples(VERBS, PATHS, PATHS), max_size=6), min_size=2, max_size=5))
def test_both_sides_agree_after_any_changes_made_in_turn(turns):
    with tempfile.TemporaryDirectory() as folder:
        pair = Pair(Path(folder))
        for number, changes in enumerate(turns):
            side, carry = (pair.copy, pair.fetch) if number % 2 else (pair.host, pair.send)
            for step in changes:
                change(side, *step)
            wanted = state(side)
            carry()
            assert state(pair.host) == state(pair.copy) == wanted


def test_a_write_that_leaves_size_and_times_as_they_were_is_seen(pair, monkeypatch):
    stamp = Mirror._stamp
    monkeypatch.setattr(Mirror, "_stamp", lambda *arguments: stamp(*arguments)[:2])
    (pair.host / "a").write_text("old")
    pair.send()
    (pair.copy / "a").write_text("new")
    pair.fetch()
    assert (pair.host / "a").read_text() == "new"


def test_what_was_changed_on_the_host_meanwhile_is_kept(pair):
    (pair.host / "folder").mkdir()
    for name in ("both", "deleted", "mine"):
        (pair.host / name).write_text("old")
    pair.send()
    for name in ("both", "deleted", "mine", "new", "folder/new"):
        (pair.host / name).write_text("the user's")
    for name in ("both", "new"):
        (pair.copy / name).write_text("the agent's")
    (pair.copy / "deleted").unlink()
    (pair.copy / "folder").rmdir()
    pair.fetch()
    assert {path: entry[2] for path, entry in state(pair.host).items() if entry[2]} == {
        **dict.fromkeys(["both", "new"], b"the agent's"),
        **dict.fromkeys(
            ["both.yours", "new.yours", "deleted", "mine", "folder/new"], b"the user's"
        ),
    }


def test_a_covered_folder_stays_at_home_and_its_move_is_noticed(tmp_path):
    pair = Pair(tmp_path, ["in/store"])
    (pair.host / "in/store").mkdir(parents=True)
    (pair.host / "in/store/seed").write_text("secret")
    pair.send()
    pair.fetch()
    assert os.listdir(pair.copy / "in/store") == [] and pair.ours.is_intact
    (pair.copy / "in").rename(pair.copy / "out")
    (pair.copy / "in/store").mkdir(parents=True)
    (pair.copy / "in/store/seed").write_text("forged")
    pair.fetch()
    assert (pair.host / "in/store/seed").read_text() == "secret" and not pair.ours.is_intact


@pytest.mark.parametrize("path", ["../outside/a", "{outside}/a", "link/a", "x/../../outside/a"])
def test_nothing_is_written_outside_the_root(pair, tmp_path, path):
    (outside := tmp_path / "outside").mkdir()
    (pair.host / "link").symlink_to(outside)
    with wires() as (out, into, _), pytest.raises(OSError, match=r"outside the|no longer a folder"):
        out.say(path.format(outside=outside), "file", 0o644, 0)
        out.pour([b"x"])
        out.say()
        out.flush()
        pair.ours.receive(into)
    assert os.listdir(outside) == []


def test_half_a_file_never_replaces_a_whole_one(pair):
    (pair.host / "a").write_text("whole")
    pair.send()
    with wires() as (out, into, end), pytest.raises(EOFError):
        out.say("a", "file", 0o644, 0)
        out.say("a first chunk")
        out.flush()
        end.shutdown(socket.SHUT_WR)
        pair.ours.receive(into)
    assert [(path, entry[2]) for path, entry in state(pair.host).items()] == [("a", b"whole")]
