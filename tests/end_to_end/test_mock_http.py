"""`replay mock serve` as an HTTP API, the model's included."""

import gzip

import httpx
import openai
import pytest

from tests.support import clients, providers
from tests.support.mocks import http_mock, recording_project

KEY = clients.FAKE_KEYS["OPENAI_API_KEY"]
SHOP = "api", "--server", "shop.example"
PROMPT = [{"role": "user", "content": "1042 is shipped"}]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with recording_project(tmp_path_factory) as (project, server):
        states = iter(["queued", "running", "done"])
        zipped = {"Content-Encoding": "gzip", "Content-Type": "image/png"}
        moved = {"Location": "https://shop.example/logo"}
        server.routes |= {
            "/v1/chat/completions": providers.openai_chat,
            "/job": lambda _: {"state": next(states)},
            "/logo": lambda request: request.reply(gzip.compress(b"\x89PNG\xff"), headers=zipped),
            "/old": lambda request: request.reply(b"", 302, moved),
            "/cut": lambda request: request.stream([b"data: 1\n\n"], finish=False),
            "/rpc": lambda request: {
                "jsonrpc": "2.0",
                "id": request.seen.json()["id"],
                "result": 3,
            },
        }
        project.env |= clients.FAKE_KEYS
        agent = f"""
            import contextlib, httpx, openai
            model = openai.OpenAI().chat.completions
            model.create(model="m", messages={PROMPT})
            list(model.create(model="m", messages={PROMPT}, stream=True))
            key = os.environ["OPENAI_API_KEY"]
            headers = {{"x-api-key": key, "x-account": "ann", "cookie": "session=abc"}}
            shop = httpx.Client(base_url="https://shop.example", headers=headers)
            for _ in range(2):
                shop.get("/job", params={{"id": 1, "key": key}})
            shop.get("/old", follow_redirects=True)
            shop.post("/rpc", json={{"jsonrpc": "2.0", "id": 1, "method": "height"}})
            with contextlib.suppress(httpx.RemoteProtocolError):
                shop.get("/cut")
        """
        project.record_python(agent, id="api")
        later = 'call("https://shop.example/job?id=2", headers={"x-account": "ann"})'
        project.record_python(later, id="later")
    return project


def model_client(url):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="other", http_client=direct)


def shop_client(url):
    return httpx.Client(base_url=url, headers={"x-account": "ann"}, trust_env=False)


@pytest.mark.quick
def test_the_openai_sdk(recorded):
    with (
        http_mock(recorded, "api", "--server", "api.openai.com") as url,
        model_client(url) as client,
    ):
        create = client.chat.completions.create
        chunks = list(create(model="m", messages=PROMPT, stream=True))
        words = [choice.delta.content for chunk in chunks for choice in chunk.choices]
        assert list(filter(None, words)) == ["Order ", "1042 ", "is ", "shipped."]
        answer = create(model="m", messages=PROMPT)
        assert answer.choices[0].message.content == "Order 1042 is shipped."
        with pytest.raises(openai.BadRequestError) as raised:
            create(model="n", messages=PROMPT)
    nearest = 'The nearest is POST /v1/chat/completions (model: recorded "m", got "n")'
    assert nearest in raised.value.body["message"]


def test_the_sdk_retries_past_an_added_error(recorded):
    recorded.write(
        "rules.toml",
        """
        [[http]]
        path = "/v1/chat/completions"
        body = { model = "gone" }
        status = 404
        json = { error = { message = "No such model." } }
        [[http]]
        method = "post"
        path = "/v1/chat/completions"
        status = 429
        headers = { retry-after-ms = "1" }
        times = 2
        """,
    )
    flags = "--server", "api.openai.com", "--overrides", "rules.toml"
    with http_mock(recorded, "api", *flags) as url, model_client(url) as client:
        raw = client.chat.completions.with_raw_response.create(model="m", messages=PROMPT)
        assert (raw.retries_taken, raw.status_code) == (2, 200)
        with pytest.raises(openai.NotFoundError, match="No such model"):
            client.chat.completions.create(model="gone", messages=PROMPT)


def test_an_api_from_two_traces(recorded):
    with http_mock(recorded, "later", *SHOP) as url, shop_client(url) as shop:
        assert shop.get("/job?id=2").json() == {"state": "done"}
        targets = ["/job?key=mine&id=1", "/job?id=1", "/job?id=1&api_key=x"]
        states = [
            shop.get(t, headers={"authorization": "Bearer x"}).json()["state"] for t in targets
        ]
        assert states == ["queued", "running", "running"]

        other = shop.get("/job?id=1", headers={"x-account": "bob"})
        assert other.status_code == 400
        assert 'headers.x-account: recorded "ann", got "bob"' in other.json()["message"]
        assert shop.get("/job?id=3").status_code == shop.delete("/job?id=1").status_code == 400
        assert "Accept rules out" in shop.get("/logo", headers={"accept": "text/csv"}).text

        assert shop.get("/old").headers["location"] == f"{url}/logo"
        assert shop.get("/logo").content == b"\x89PNG\xff"
        reply = shop.post("/rpc", json={"method": "height", "id": "a", "jsonrpc": "2.0"})
        assert reply.json() == {"jsonrpc": "2.0", "id": "a", "result": 3}
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            shop.get("/cut")


def test_bad_usage_names_its_remedy(recorded, server):
    def refusal(*arguments):
        return recorded.cli("mock", *arguments, status=2).stderr

    assert "api.openai.com (HTTP), shop.example (HTTP)" in refusal("serve", "api")
    assert "Add --http PORT" in refusal("serve", *SHOP)
    assert "Address already in use" in refusal("serve", *SHOP, "--http", server.port)
    assert "cannot read the override file" in refusal("serve", *SHOP, "--overrides", "none.toml")
    assert "is not an image name" in refusal("build", *SHOP, "--tag", "My Mock")
    assert "holds no mock" in refusal("build", *SHOP, "-o", ".")
    assert not (recorded.root / "Dockerfile").exists()
    replay = recorded.replay(id="later")["replay_id"]
    assert "Use its recording, later" in refusal("serve", replay)


def test_a_build_folder_holds_one_server_and_no_secret(recorded, tmp_path):
    def build():
        without_engine = recorded.env | {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
        return recorded.cli("mock", "build", *SHOP, "-o", folder, env=without_engine, status=3)

    folder = tmp_path / "out"
    assert "The folder is complete" in build().stderr
    assert sorted(path.name for path in folder.iterdir()) == [
        *("Dockerfile", "compose.yaml", "mock.json", "overrides.toml"),
        *("replay_mocks", "requirements.txt"),
    ]
    data = (folder / "mock.json").read_text()
    assert "queued" in data
    for private in (KEY, "session=abc", "openai.com", "shipped", "seed", "import contextlib"):
        assert private not in data

    rules = '[[http]]\npath = "/job"\nstatus = 503\n'
    (folder / "overrides.toml").write_text(rules)
    assert "with the rules in its overrides.toml" in build().stderr
    assert (folder / "overrides.toml").read_text() == rules
