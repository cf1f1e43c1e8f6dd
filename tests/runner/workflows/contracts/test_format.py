import json

import pytest

from replay_runner.base.errors import InputError
from replay_runner.workflows.contracts.format import load, save


def document(**session):
    calls = [{"number": 1, "tool": "echo", "arguments": {"text": "é\ud800"}, "result_shape": {}}]
    usual = {"trace": "a", "protocol_version": "2025-11-25", "workspace": "/w", "calls": calls}
    return {
        "format": 1, "server": "s", "traces": ["a"], "tools": {"echo": {"calls": 1, "traces": 1}},
        "sessions": [usual | {"started": 1.0, "ended": 2.0} | session],
    }  # fmt: skip


def test_any_text_survives_a_round_trip(tmp_path):
    path = tmp_path / "contract.json"
    path.write_text(json.dumps(document()))
    save(load(path), path)
    assert json.loads(path.read_bytes()) == document()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "is not a contract"),
        (document() | {"format": 3}, "Upgrade replay-runner"),
        (document() | {"sessions": []}, "wrong at sessions"),
        (document() | {"tools": {}}, "`echo` must be both"),
        (document(reqests=[]), "wrong at sessions.0.reqests"),
        (document(files_before=[{"path": "../x", "type": "file"}]), "inside the workspace"),
    ],
)
def test_a_damaged_contract_is_refused(tmp_path, content, message):
    path = tmp_path / "contract.json"
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        load(path)
