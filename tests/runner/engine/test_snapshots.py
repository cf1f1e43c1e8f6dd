"""A project's files are redacted alike with the store's list of ordinary files, and without it."""

import base64
import gzip
import json
import os
import random
import shutil
import subprocess

import pytest

from replay_runner.base.config import RedactSettings
from replay_runner.engine import ordinary_files, redactors, snapshots
from replay_runner.engine.recording.variables import RecordedVariables
from replay_runner.sandbox.git import locate
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace import redaction
from replay_runner.trace.redaction import dotenv
from replay_runner.trace.redaction.ordinary import Probe
from replay_runner.trace.snapshot import Item, Objects, manifest_of, parse_manifest
from replay_runner.trace.store import ORDINARY_FILES, Store

# Nothing in their shape marks them, and they have one length, so that one can overwrite another.
VALUES = ["q7Lm2Xv9Rt4Bz8Kd", "Hn3Wc6Yp1Fs5Gj0a", "u8Ze4Tb7Nk2Vx9Mq", "Dr5Jg1Ow6Ci3Ly8h"]
SHAPED = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
NAMES = ["a.py", "b.txt", "c.yaml", "d.json", "token.txt", ".env", ".netrc", "logins.json",
         f"{VALUES[0]}.txt", os.fsdecode(b"caf\xe9.txt")]  # fmt: skip
SETTINGS = [
    RedactSettings(),
    RedactSettings(patterns=[r"customer-\d+"]),
    RedactSettings(names=["DOOR"]),
    RedactSettings(keep=["SHOP_TOKEN"]),
    RedactSettings(personal=["email"]),
]


def texts_with(value):
    deltas = (json.dumps({"text": part}) for part in (value[:7], value[7:]))
    texts = [
        f"see {value} here\n", value, f"password: {value}\n", f"SHOP_TOKEN={value}\n",
        f"door = '{value}'\n", f"machine shop login ann password {value}\n",
        base64.b64encode(f"see {value} here".encode()).decode(),
        "".join(f"data: {delta}\n\n" for delta in deltas),
        f"use {SHAPED}\n", "customer-4711\n", "ann@shop-mail.net\n", "print(SHOP_REGION)\n",
        "nothing at all\n", "",
    ]  # fmt: skip
    plain = f"see {value} here\n"
    return [*map(str.encode, texts), plain.encode("utf-16"), gzip.compress(plain.encode(), mtime=0)]


def with_store(read, tree, redactor, store):
    return snapshots.redacted_tree(read, tree, redactor, store)


def without_store(read, tree, redactor, _):
    return snapshots.redacted_tree(read, tree, redactor)


def one_by_one(read, tree, redactor, _):
    """Gives every file the whole search, and twice, so that their order does not matter."""
    paths = [*sorted(tree.ignored), *sorted(item.path for item, _ in read)]
    for place in (tree.root / path for path in filter(dotenv.is_dotenv, paths)):
        redactor.learn_dotenv(place.read_bytes() if place.is_file() else b"")
    for item, data in read * 2:
        redactor.scan_file(item.path, data)
    return snapshots.cleaned(read, redactor)


class World:
    def __init__(self, folder):
        self.root, self.store = folder / "project", Store(folder / "store")
        self.root.mkdir()
        self.list = self.store.root / ORDINARY_FILES
        self.variables, self.settings, self.ignored = {}, SETTINGS[0], set()

    def snapshot(self, redact=with_store):
        """Returns the redacted files, and the variables that they show to be in use."""
        self.redactor = redactor = redactors.for_new_trace(self.store, self.settings)[0]
        tree = Tree(self.root, ignored=self.ignored)
        read = snapshots.read(tree)
        redactor.words = snapshots.words_of(read, self.root)
        redactor.learn_variables(self.variables.items())
        variables = RecordedVariables(self.variables, redactor)
        return sorted(redact(read, tree, redactor, self.store)), variables.used(())

    def stored(self):
        return {item.path: data for item, data in self.snapshot()[0]}

    def edit(self, chance):
        path, other = (self.root / chance.choice(["", "in"]) / chance.choice(NAMES) for _ in "12")
        value, is_file = chance.choice(VALUES), path.is_file() and not path.is_symlink()
        match chance.randrange(12):
            case 0 if is_file:  # with the same size and time
                before, data = path.stat(), path.read_bytes()
                for old in VALUES:
                    data = data.replace(old.encode(), value.encode())
                path.write_bytes(data.replace(b"nothing at all", b"password: Zq8x"))
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            case 1 if is_file:
                path.replace(other)
            case 2 if is_file:
                path.chmod(chance.choice([0o600, 0o644, 0o755]))
            case 3:
                path.unlink(missing_ok=True)
                path.symlink_to(chance.choice([value, "b.txt"]))
            case 4:
                (self.root / ".gitignore").write_text(chance.choice(["in/", ".env", "*.txt", ""]))
            case 5:
                self.variables = {"SHOP_TOKEN": value, "SHOP_REGION": "north of the river"}
            case 6:
                self.variables, self.settings = {}, chance.choice(SETTINGS)
            case 7:
                self.redactor.remember_secrets()
            case _:
                path.unlink(missing_ok=True)
                path.write_bytes(chance.choice(texts_with(value)))


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return World(tmp_path)


@pytest.fixture
def probed(monkeypatch):
    """The paths that were not on the store's list."""
    paths, is_ordinary = [], Probe.is_ordinary

    def noting(self, path, data):
        paths.append(path)
        return is_ordinary(self, path, data)

    monkeypatch.setattr(Probe, "is_ordinary", noting)
    return paths


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_give_the_snapshot_that_a_search_of_every_file_gives(world, seed, monkeypatch):
    chance, hits, redacted = random.Random(seed), 0, 0
    monkeypatch.setattr(snapshots, "_GROUP_FILES", chance.choice([2, 256]))
    subprocess.run(["git", "init", "-q", world.root], check=True)
    (world.root / "in").mkdir()
    world.snapshot()
    for _ in range(30):
        for _ in range(3):
            world.edit(chance)
        world.ignored = locate.ignored(world.root)
        before = ordinary_files._load(world.store)
        found = world.snapshot()
        assert found == world.snapshot(without_store) == world.snapshot(one_by_one)
        hits += len(before & ordinary_files._load(world.store))
        redacted += sum(item.redacted for item, _ in found[0])
    assert hits > 20 and redacted > 20


@pytest.mark.parametrize("text", texts_with(VALUES[1]), ids=range(len(texts_with(""))))
@pytest.mark.parametrize("settings", SETTINGS, ids=range(len(SETTINGS)))
def test_an_unchanged_file_is_redacted_by_what_this_run_knows(world, text, settings):
    (world.root / "notes.txt").write_bytes(text)
    world.snapshot()
    world.variables, world.settings = {"SHOP_TOKEN": VALUES[1]}, settings
    assert world.snapshot() == world.snapshot(one_by_one)


def test_only_changed_files_and_those_with_findings_are_searched_again(world, probed):
    for name, text in {"same.py": "x = 1", "edited.py": "x = 2", "key.py": SHAPED}.items():
        (world.root / name).write_text(text)
    world.snapshot()
    (world.root / "edited.py").write_text("x = 3")
    probed.clear()
    assert SHAPED.encode() not in world.stored()["key.py"]
    assert sorted(probed) == ["edited.py", "key.py"]


def test_a_change_to_our_rules_or_to_the_key_has_all_files_searched(
    world, probed, monkeypatch, tmp_path
):
    (world.root / "same.py").write_text("x = 1")
    rules = shutil.copytree(redaction.__path__[0], tmp_path / "rules")
    monkeypatch.setattr(redaction, "__path__", [str(rules)])
    world.snapshot()
    world.snapshot()
    assert len(probed) == 1
    (rules / "names.py").write_text("")
    world.snapshot()
    assert len(probed) == 2
    listed = world.list.read_bytes()
    monkeypatch.setenv("REPLAY_KEY", "another key of more than 32 characters")
    world.snapshot()
    assert len(probed) == 3 and world.list.read_bytes() != listed


@pytest.mark.parametrize("damage", ["cut", "noise", "folder", "link", "pipe"])
def test_a_damaged_list_changes_nothing(world, damage, tmp_path):
    (world.root / "same.py").write_text("x = 1")
    (world.root / "key.py").write_text(SHAPED)
    (elsewhere := tmp_path / "elsewhere").write_text("the user's")
    expected, listed = world.snapshot(), world.list.read_bytes()
    world.list.unlink()
    {
        "cut": lambda: world.list.write_bytes(listed[3:]),
        "noise": lambda: world.list.write_bytes(random.Random(0).randbytes(999)),
        "folder": world.list.mkdir,
        "link": lambda: world.list.symlink_to(elsewhere),
        "pipe": lambda: os.mkfifo(world.list),
    }[damage]()
    assert world.snapshot() == expected
    assert damage == "folder" or world.list.read_bytes() == listed
    assert elsewhere.read_text() == "the user's"


def test_a_copy_of_a_credential_file_loses_its_plain_password_too(world):
    for name in "token.txt", "copy.md":
        (world.root / name).write_text("1234\n")
    assert [b"1234\n" in data for data in world.stored().values()] == [False, False]


def test_ordinary_code_keeps_a_word_that_is_a_password_elsewhere(world):
    (world.root / "token.txt").write_text("requests")
    (world.root / "agent.py").write_text(code := "import requests\nsecret = requests\n")
    (world.root / "notes.txt").write_text("pass requests")
    (world.root / "client.py").write_text("# pass requests")
    stored = world.stored()
    assert (stored["agent.py"], stored["client.py"]) == (code.encode(), b"# pass requests")
    assert stored["notes.txt"].startswith(b"pass REPLAY_SECRET_")


def test_a_file_is_withheld_once_its_folder_is_that_of_our_key(world, monkeypatch):
    monkeypatch.setenv("REPLAY_KEY", "a key that stays, of 32 characters")
    (folder := world.root / "in/settings/replay-runner").mkdir(parents=True)
    (folder / "notes").write_text("some text")
    assert world.stored()["in/settings/replay-runner/notes"] == b"some text"
    monkeypatch.setenv("XDG_CONFIG_HOME", "/settings")
    assert world.stored()["in/settings/replay-runner/notes"] == b""


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("beside", ["", SHAPED])
@pytest.mark.parametrize("known", ["", VALUES[1]])
def test_a_secret_is_found_in_base64_whichever_file_comes_first(world, order, beside, known):
    encoded = base64.b64encode(f"see {VALUES[0]} and {known}".encode())
    files = {"a.txt": encoded + f" {beside}".encode(), "b.yaml": f"password: {VALUES[0]}".encode()}
    contents = [(Item(path, "file"), data) for path, data in files.items()][::order]
    redactor = redactors.for_new_trace(world.store, world.settings)[0]
    redactor.learn_variables([("SHOP_TOKEN", known)])
    stored = {i.path: data for i, data in snapshots.redacted(contents, world.root, redactor)}
    assert base64.b64decode(stored["a.txt"].split()[0]).startswith(b"see REPLAY_SECRET_")


def test_a_manifest_is_the_json_of_its_items(tmp_path):
    chance = random.Random(0)
    choices = (
        ["a", 'b "\\\n', "\xe9\U0001f600", os.fsdecode(b"\xff")], ["file", "link", "folder"],
        [0o644, 0o755, 0], [0, -1, 2**62], [0, 5, 6], ["", "d", '"'], ["", "o", '"'], [0, 7, 8],
        [False, False, True], [False, False, True],
    )  # fmt: skip
    assert len(choices) == len(Item._fields)
    items = sorted(Item(*map(chance.choice, choices)) for _ in range(500))
    assert manifest_of(items) == json.dumps([item.as_json() for item in items]).encode()
    (folder := tmp_path / "traces/id").mkdir(parents=True)
    objects = Objects(folder)
    manifest = objects.save((item, b"x" * item.size) for item in items)
    assert objects.items_of(manifest) == parse_manifest(manifest)
    assert objects.items_of(manifest_of(items)) == items
