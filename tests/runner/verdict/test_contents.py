"""What an unpacked or parsed file must not hide, and how much work it may take."""

import gzip
import io
import json
import sqlite3
import tarfile
import tracemalloc
import zipfile
from difflib import SequenceMatcher

import pytest

from replay_mocks.exchange import Body
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.rules import Rule, Rules
from replay_mocks.matching.value_index import ValueIndex
from replay_runner.base import limits
from replay_runner.trace.events import FileChange
from replay_runner.verdict.compare import compare
from tests.support.exchanges import MadeTrace, divergences, http


def report(old, new, **run):
    def trace(data):
        change = {"path": "f", "change": "created", "body": Body(data)}
        return MadeTrace(lambda step: FileChange(step=step, at=step, **change), **run)

    found = compare(trace(old), trace(new))
    json.dumps(found.model_dump())
    return found


def zipped(*members, year=2020, comment=b"", mode=0o644):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.comment = comment
        for name, content in members or [("a", "1")]:
            member = zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0))
            member.external_attr = mode << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def tarred(packing="", **attributes):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{packing}") as archive:
        member = tarfile.TarInfo("a")
        for name, value in attributes.items():
            setattr(member, name, value)
        archive.addfile(member)
    return file.getvalue()


def database(rows):
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (amount)")
    connection.executemany("INSERT INTO t VALUES (?)", [(row,) for row in rows])
    connection.commit()
    data = connection.serialize()
    connection.close()
    return data


SAME = {
    "zip": (zipped(), zipped(year=2021)),
    "zip in a zip": (zipped(("z", zipped())), zipped(("z", zipped(year=2021)))),
    "gzip": (gzip.compress(b"a", mtime=1), gzip.compress(b"a", mtime=2)),
    **{f"tar {p}": (tarred(p, mtime=1.5), tarred(p, mtime=2.25)) for p in ("", "gz", "bz2", "xz")},
}
A, B = ("a", "1"), ("b", "2")
CHANGED = {
    "a member more": (zipped(A), zipped(A, B), "files.f.b"),
    "a member less": (zipped(A, B), zipped(B), "files.f.a"),
    "a member's name": (zipped(A), zipped(("c", "1")), "files.f.a"),
    "the members' order": (zipped(A, B), zipped(B, A), "files.f"),
    "a member's mode": (zipped(), zipped(mode=0o755), "files.f.a"),
    "a comment": (zipped(), zipped(comment=b"paid"), "files.f"),
    "bytes after a zip": (zipped(), zipped() + b"paid", "files.f"),
    "a zip before a zip": (zipped(), zipped(B) + zipped(), "files.f"),
    "bytes after a tar": (tarred(), tarred() + b"paid", "files.f"),
    "bytes after a gzip": (gzip.compress(b"a"), gzip.compress(b"a") + b"paid", "files.f"),
    "a gzip cut short": (gzip.compress(b"a"), gzip.compress(b"a")[:-4], "files.f"),
    "an owner": (tarred(), tarred(uid=7), "files.f.a"),
    "a link": (tarred(type=b"2", linkname="x"), tarred(type=b"2", linkname="y"), "files.f.a"),
    "another kind": (zipped(), gzip.compress(b"1"), "files.f"),
    "a row in a zip": (
        zipped(("d", database([1]))), zipped(("d", database([2]))), 'files.f.d.t["row 1"].amount',
    ),
    "a row in the middle": (database([1, 2, 3]), database([1, 7, 2, 3]), 'files.f.t["row 2"]'),
    "a column's type": (database([1250]), database([1250.0]), 'files.f.t["row 1"].amount'),
    "a number's type": (b"[[1250]]", b"[[1250.0]]", "files.f[0][0]"),
    "an item in the middle": (b"[1, 2, 3]", b"[1, 7, 2, 3]", "files.f[1]"),
    "the keys' order": (b'{"a": 1, "b": 2}', b'{"b": 2, "a": 1}', "files.f"),
    "the spacing": (b'{"a": 1}', b'{"a":1}', "files.f"),
    "the last line's end": (b"[1]\n[2]\n", b"[1]\n[2]", "files.f"),
    "an escape": ('["é"]'.encode(), b'["\\u00e9"]', "files.f"),
    "a repeated key": (b'{"a": 1, "a": 2}', b'{"a": 9, "a": 2}', "files.f"),
}  # fmt: skip


@pytest.mark.parametrize("case", SAME)
def test_an_archive_may_differ_in_its_members_times(case):
    assert report(*SAME[case]).verdict == "equivalent"


@pytest.mark.parametrize("case", CHANGED)
def test_any_other_change_diverges(case):
    old, new, path = CHANGED[case]
    assert report(old, new).divergences[0].path == path


@pytest.mark.parametrize(
    "rule", [Rule(json_path="files.f.note"), Rule(json_path="files.f", pattern=r'(?<=note": ")\w+')]
)
def test_a_rule_may_name_a_field_or_the_text_around_it(rule):
    rules, old = Rules(ignore=(rule,)), b'{"note": "a", "sum": 1}'
    assert report(old, b'{"note": "b", "sum": 1}', rules=rules).verdict == "equivalent"
    assert report(old, b'{"note": "b", "sum": 2}', rules=rules).verdict == "diverged"


@pytest.mark.parametrize(
    "pack", [lambda data, n: gzip.compress(data, mtime=n), lambda data, n: zipped(("a", data), year=2020 + n)]
)  # fmt: skip
def test_a_bomb_is_not_unpacked(pack, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1 << 20)
    old, new = (pack(bytes(30 << 20), n) for n in (1, 2))
    tracemalloc.start()
    [found] = report(old, new).divergences
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "more than the limit" in found.detail
    assert peak < 10 << 20


@pytest.mark.parametrize(
    "write",
    [
        lambda rows: json.dumps({"rows": rows}).encode(),
        lambda rows: "".join(f"[{row}]\n" for row in rows).encode(),
        lambda rows: "".join(f"{row}\n" for row in rows).encode(),
    ],
)
def test_one_row_added_to_many_is_one_difference(write, monkeypatch):
    weigh, calls = Comparer.compare, []
    monkeypatch.setattr(Comparer, "compare", lambda *a, **k: calls.append(1) or weigh(*a, **k))
    rows = [n % 150 for n in range(5000)]
    [found] = report(write(rows), write([*rows[:2500], -1, *rows[2500:]])).divergences
    assert (str(found.replayed).strip("[]\n"), found.echoes) == ("-1", ())
    assert len(calls) < 10


def test_the_lines_after_an_added_one_are_not_each_looked_up_in_the_input(monkeypatch):
    lookups = []
    monkeypatch.setattr(ValueIndex, "count_number", lambda *_, **__: lookups.append(1) or 0)
    lines = [f"{n} took 0.{n:04}s\n" for n in range(2000)]
    new = [*lines[:1000], "new\n", *lines[1000:]]
    [found] = report("".join(lines).encode(), "".join(new).encode()).divergences
    assert found.replayed == "new\n"
    assert 0 < len(lookups) < 500


def test_a_long_list_in_a_request_is_aligned_only_where_it_changed(monkeypatch):
    align, sizes = SequenceMatcher.set_seq2, []
    monkeypatch.setattr(
        SequenceMatcher, "set_seq2", lambda m, b: sizes.append(len(b)) or align(m, b)
    )
    rows = [n % 150 for n in range(5000)]
    [found] = divergences([http(rows)], [http([*rows[:2500], -1, *rows[2500:]])])
    assert (found.path, found.replayed, max(sizes) < 10) == ("[2500]", -1, True)
