import ast
import re

import pytest

from bench.mutation import edits
from bench.mutation.operators import OPERATORS
from bench.mutation.refactorings import REFACTORINGS
from bench.mutation.subjects import SUBJECTS, Subject

SOME = [SUBJECTS["refunds"], SUBJECTS["backup"]]


def edited(source, operator):
    found = edits.all_edits(Subject("agent", {"agent.py": source}))
    return [edit.after for edit in found.get(operator, [])]


def test_a_seed_gives_the_same_edits_and_another_gives_others():
    drawn = edits.draw(SOME, 40, seed=1)
    assert drawn == edits.draw(SOME, 40, seed=1)
    assert drawn != edits.draw(SOME, 40, seed=2)
    assert len({edit.after for edit in drawn}) == 40


def test_an_edit_is_found_again_by_its_name():
    [edit] = edits.draw(SOME, 1, seed=3)
    assert edits.by_name(SUBJECTS[edit.subject])[edit.name] == edit


def test_every_operator_has_a_place_and_every_edit_is_python():
    found = [edit for subject in SOME for edit in edits.by_name(subject).values()]
    assert {edit.operator for edit in found} == {f.__name__ for f in OPERATORS + REFACTORINGS}
    for edit in found:
        ast.parse(edit.after)


@pytest.mark.parametrize(
    ("operator", "source", "expected"),
    [
        ("int_to_float", "pay('é', 1250)  # cents", "pay('é', 1250.0)  # cents"),
        ("string", 'say(f"{n} cents\\n")', 'say(f"{n} centsx\\n")'),
        ("path", 'open("../out/a.txt")', 'open("../out/a.txtx")'),
        ("swap", "if a:\n    save()\n    delete()", "if a:\n    delete()\n    save()"),
        ("extract_variable", "if a:\n    pay(5)", "if a:\n    extracted = 5\n    pay(extracted)"),
        ("fresh_id", 'key = "mail-1042"', 'key = str(__import__("uuid").uuid4())'),
    ],
)
def test_an_operator_changes_its_place_and_nothing_else(operator, source, expected):
    assert edited(source, operator) == [expected]


def test_no_operator_changes_where_an_agent_connects():
    source = 'get("https://shop.example/a", f"http://localhost:{n}/b", port=8000, region_name="eu")'
    assert edited("pay(8000)", "number")
    for operator in ("number", "int_to_float", "string", "path"):
        assert edited(source, operator) == []
    settings = Subject("agent", {".env": "DB_PORT=5432\nSHOP=https://shop.example\nROWS=3\n"})
    [edit] = edits.by_name(settings).values()
    assert re.findall(r"(?m)^\+.*", edit.diff) == ["+ROWS=4"]


def test_an_edit_to_the_arithmetic_of_a_duration_is_marked():
    subject = Subject("agent", {"agent.py": "ms = (time.monotonic() - t) * 1000\npay(5)"})
    found = edits.all_edits(subject)["int_to_float"]
    assert [edit.alters_masked_value for edit in found] == [True, False]
