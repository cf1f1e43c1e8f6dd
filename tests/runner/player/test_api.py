import socket

import httpx
import pytest

from replay_mocks.exchange import Body, chunk_table
from replay_runner.player.episode import Episode
from replay_runner.trace.events import Exit, Stream
from replay_runner.trace.reader import Blobs
from replay_runner.trace.store import Store
from tests.support.modelcalls import frame, sse
from tests.support.player import chat, numbered, request, system, tool_call, used, user
from tests.support.stored import write_trace

CALL, OPENING = tool_call("read", page=1), [system("Be brief."), user("Sum up the café's menu.")]
PAGE = "Soup, bread and a long list of cakes. " * 10


@pytest.fixture(scope="module", autouse=True)
def traces(store):
    tools = [{"function": {"name": name}} for name in ("read", "write")]
    events = numbered(
        chat(OPENING, "I will read it.", [CALL], tools=tools),
        request("https://shop.test/menu", answer={"title": "Crème"}, method="GET"),
        chat([*OPENING, *used(CALL, PAGE)], "Soup.", tools=tools[:1]),
        chat([OPENING[0], *used(CALL, PAGE[:60] + "…"), user("And?")], "Cakes.", model="big"),
        Exit(status=0),
    )
    write_trace(store, "menu", events, tags=("food",), created=1_767_268_800)
    write_trace(store, "broke", numbered(Exit(status=1)), created=1_767_355_200)


def test_only_the_token_lets_a_request_in(player):
    def status(path="/api/episodes", **headers):
        return httpx.get(player.origin + path, headers=headers, trust_env=False).status_code

    bearer = {"Authorization": f"Bearer {player.token}"}
    assert [status(), status("/api/sweeps"), status("/api/sweeps?token=é")] == [401] * 3
    assert status(**bearer) == status(**bearer, Origin=player.origin) == 200
    assert status(**bearer, Host="rebound.test") == status(**bearer, Host="localhost.test") == 403
    assert status(**bearer, Origin="http://127.0.0.1:1") == status(**bearer, Origin="null") == 403
    assert (
        status("/api/episodes/%2E%2E", **bearer) == status("/api/episodes/..%2F..", **bearer) == 404
    )


def test_the_url_leaves_no_cookie_and_other_pages_cannot_start_a_replay(player):
    with httpx.Client(base_url=player.origin, trust_env=False) as client:
        assert "set-cookie" not in client.get(player.url).headers
        assert client.get("/api/episodes").status_code == 401
        foreign = {"Origin": "http://127.0.0.1:1", "Authorization": f"Bearer {player.token}"}
        assert client.post("/api/episodes/menu/replay", headers=foreign).status_code == 403
    player.get("jobs/1", 404)


def test_it_listens_on_one_address_and_names_a_port_in_use(player, folder):
    port = int(player.origin.rpartition(":")[2])
    with socket.create_server(("127.0.0.2", port)):  # a wildcard listener would be in the way
        assert "it is in use" in folder.cli("ui", "--port", port, status=2).stderr


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"q": "CAFÉ menu"}, ["menu"]),
        ({"tag": "food"}, ["menu"]),
        ({"model": "big"}, ["menu"]),
        ({"outcome": "failed"}, ["broke"]),
        ({"since": "2026-01-02"}, ["broke"]),
        ({"since": "2026-01-01", "until": "2026-01-01"}, ["menu"]),
        ({"limit": 1, "offset": 1}, ["menu"]),
    ],
)
def test_filters(player, filters, expected):
    assert [found["id"] for found in player.get("episodes", **filters)["episodes"]] == expected


def test_a_limit_may_be_as_large_as_it_likes(player):
    assert player.get("sweeps", limit=10**30) == {"sweeps": []}


def test_the_timeline_comes_in_pages(player):
    first = player.get("episodes/menu/timeline", limit=3)
    rest = player.get("episodes/menu/timeline", offset=first["next"])
    assert [row["kind"] for row in first["rows"] + rest["rows"]] == [
        "llm",
        "http",
        "llm",
        "llm",
        "exit",
    ]
    assert (first["total"], rest["next"]) == (5, None)


def test_context_at_a_step_or_a_time(player):
    found = player.get("episodes/menu/context", step=2)
    assert found == player.get("episodes/menu/context", at=2.9)
    assert found["context"]["thinking"] == {"source": "answer", "text": "I will read it."}
    assert [(c["result"], c["result_step"]) for c in found["context"]["tool_calls"]] == [(PAGE, 3)]
    assert player.get("episodes/menu/context", at=0) == {"step": None, "context": None}


def test_context_marks_what_changed(player):
    def states(step, part):
        return [
            item["state"]
            for item in player.get("episodes/menu/context", step=step)["context"][part]
        ]

    assert states(3, "messages") == ["kept", "kept", "added", "added"]
    assert states(3, "tools") == ["kept", "dropped"]
    assert states(4, "messages") == ["kept", "dropped", "kept", "shortened", "added"]


def test_a_history_that_the_provider_keeps_is_put_together(player, store):
    def response(text, after=None):
        sent = {
            "model": "m",
            "instructions": f"Rule {text}",
            "input": text,
            "previous_response_id": after,
        }
        output = [{"type": "message", "content": [{"text": text.upper()}]}]
        answer = {"id": f"resp_{text}", "previous_response_id": after, "output": output}
        return request("https://models.test/v1/responses", sent, answer)

    calls = response("a"), response("b", "resp_a"), response("c", "resp_b"), response("d", "gone")
    write_trace(store, "kept", numbered(*calls))
    third, fourth = (player.get("episodes/kept/context", step=n)["context"] for n in (3, 4))
    assert [message["text"] for message in third["messages"]] == ["Rule c", "a", "A", "b", "B", "c"]
    assert (third["unseen_history"], fourth["unseen_history"]) == (False, True)


def _delta(**fields):
    return {"type": "content_block_delta", "index": 0, "delta": fields}


STREAMS = {
    "/v1/messages": [
        sse({"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}),
        *(sse(_delta(type="text_delta", text=word)) for word in ("Hé", "llo")),
    ],
    "/model/m/converse-stream": [
        frame("messageStart", {"role": "assistant"}),
        *(frame("contentBlockDelta", {"delta": {"text": word}}) for word in ("Hé", "llo")),
    ],
}


@pytest.mark.parametrize("path", STREAMS)
def test_a_piece_has_the_time_at_which_its_event_was_whole(player, store, path):
    first, second, third = STREAMS[path]
    pieces = [(first + second[:9], 1), (second[9:], 2), (third, 3)]
    sent = {"model": "m", "stream": True, "messages": [user([{"type": "text", "text": "Hi"}])]}
    call = request(f"https://models.test{path}", sent, first + second + third)
    response = call.response.model_copy(update={"chunks": chunk_table(0, pieces)})
    name = write_trace(store, None, numbered(call.model_copy(update={"response": response}))).id
    context = player.get(f"episodes/{name}/context", step=1)["context"]
    assert context["pieces"] == [[2, "text", "Hé"], [3, "text", "llo"]]


def test_search_finds_a_message_where_it_is_new(player):
    def steps(text):
        return [match["step"] for match in player.get("episodes/menu/search", q=text)["matches"]]

    assert (steps("café"), steps("crème"), steps("bread"), steps(".*")) == ([1], [2], [3], [])


def test_steps_are_aligned_around_those_that_one_run_lacks(player, store):
    def run(name, *paths):
        events = (request(f"https://{path}.test/", method="GET") for path in paths)
        write_trace(store, name, numbered(*events, Exit(status=0)))

    run("left", "a", "b", "c")
    run("right", "a", "c", "d")
    rows = player.get("episodes/left/compare/right")["rows"]
    steps = [tuple(side and side["step"] for side in row.values()) for row in rows]
    assert steps == [(1, 1), (2, None), (3, 2), (None, 3), (4, 4)]


def test_a_killed_recording_is_not_taken_for_a_live_one(player, store):
    writer = write_trace(
        store, "killed", numbered(Stream(kind="stdout", body=Body(b"x"))), close=False
    )
    assert player.get("episodes/killed")["open"]
    del writer
    about = player.get("episodes/killed")
    assert (about["open"], about["outcome"]) == (False, "incomplete")


def test_what_is_erased_leaves_a_player_that_is_running(player, store, folder):
    write_trace(
        store, "personal", numbered(chat([user("I am Ada Quill.")], "Hello."), Exit(status=0))
    )
    paths = "episodes", "episodes/personal", "episodes/personal/steps/1"
    assert all("Ada Quill" in str(player.get(path)) for path in paths)
    folder.cli("erase", "Ada Quill", "--reason", "asked")
    assert not any("Ada Quill" in str(player.get(path)) for path in paths)


@pytest.mark.parametrize(
    ("path", "params", "status", "words"),
    [
        ("episodes/nothing", {}, 404, "`replay list` shows them all"),
        ("episodes/menu/steps/9", {}, 404, "has no step 9"),
        ("episodes/menu/context", {}, 400, "step=N or at=SECONDS"),
        ("episodes/menu/context", {"at": "nan"}, 400, "at must be a number"),
        ("episodes/menu/timeline", {"limit": 0}, 400, "limit must be a number from 1"),
        ("episodes", {"since": "yesterday"}, 400, "a date such as"),
        ("episodes", {"role": "baseline"}, 400, "one of recording, replay"),
        ("episodes", {"outcome": "good"}, 400, "one of ok, failed"),
        ("sweeps/none", {}, 404, "`replay sweep`"),
        ("elsewhere", {}, 404, "docs/player.md"),
    ],
)
def test_bad_requests_say_what_is_wrong(player, path, params, status, words):
    assert words in player.get(path, status, **params)["error"]


def test_a_long_run_is_opened_without_building_its_other_steps(tmp_path, monkeypatch):
    store = Store(tmp_path / "store")
    busy = request("https://shop.test/orders", b"same", status=503)
    pages = [request(f"https://shop.test/{number}", method="GET") for number in range(200)]
    retry = request("https://shop.test/orders", b"same")
    write_trace(store, "lengthy", numbered(*pages, busy, retry, Exit(status=0)))
    trace, built, build = store.open("lengthy"), [], Blobs.entry
    monkeypatch.setattr(Blobs, "entry", lambda *given: built.append(1) or build(*given))
    episode = Episode(trace)
    assert (episode.about()["steps"], episode.about()["duration"]) == (203, 203)
    assert (episode.step(202)["call"], episode.step(202)["attempt"]) == (201, 2)
    assert len(built) < 10
