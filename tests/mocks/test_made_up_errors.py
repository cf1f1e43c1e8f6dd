"""The errors that we make up, as the providers' own SDKs read them."""

import json

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import openai
import pytest

from replay_mocks import answers

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
MISS = answers.miss("Not so")
LIMIT, FAULT = (answers.failure(status, "Not so", "https://m.test/") for status in (429, 500))


def serve(server, response):
    headers = {name: value for name, value in response.headers if name != "content-length"}
    # Only the wait is cut short.
    headers["retry-after-ms"] = "1"
    server.default = lambda handler: handler.reply(response.body.read(), response.status, headers)


@pytest.mark.parametrize(
    ("response", "error", "attempts"),
    [
        (MISS, openai.BadRequestError, 1),
        (LIMIT, openai.RateLimitError, 2),
        (FAULT, openai.InternalServerError, 2),
    ],
)
def test_openai(server, response, error, attempts):
    serve(server, response)
    with pytest.raises(error) as raised:
        openai.OpenAI(base_url=server.url, api_key="k", max_retries=1).chat.completions.create(
            **ASK
        )
    assert (raised.value.body["message"], len(server.requests)) == ("Not so", attempts)


@pytest.mark.parametrize(
    ("response", "kind", "attempts"),
    [(MISS, "replay_miss", 1), (LIMIT, "rate_limit_error", 2), (FAULT, "api_error", 2)],
)
def test_anthropic(server, response, kind, attempts):
    serve(server, response)
    client = anthropic.Anthropic(base_url=server.url, api_key="k", max_retries=1)
    with pytest.raises(anthropic.APIStatusError) as raised:
        client.messages.create(**ASK, max_tokens=9)
    error = raised.value
    assert (error.type, error.api_message, len(server.requests)) == (kind, "Not so", attempts)


@pytest.mark.parametrize(
    ("response", "kind", "attempts"),
    [
        (MISS, "ClientError", 1),
        (LIMIT, "ThrottlingException", 2),
        (FAULT, "InternalServerException", 2),
    ],
)
def test_bedrock(server, response, kind, attempts):
    serve(server, response)
    config = botocore.config.Config(retries={"mode": "standard", "total_max_attempts": 2})
    client = boto3.client(
        "bedrock-runtime", "us-east-1", endpoint_url=server.url, config=config,
        aws_access_key_id="a", aws_secret_access_key="b",
    )  # fmt: skip
    with pytest.raises(botocore.exceptions.ClientError, match="Not so") as raised:
        client.converse(modelId="m", messages=[])
    assert (raised.typename, len(server.requests)) == (kind, attempts)


def test_google_finds_its_status():
    errors = [json.loads(response.body.read())["error"] for response in (LIMIT, FAULT)]
    assert [(e["code"], e["status"]) for e in errors] == [
        (429, "RESOURCE_EXHAUSTED"),
        (500, "INTERNAL"),
    ]


def test_ollama_gets_text_and_only_on_its_own_routes():
    def error(path):
        return json.loads(answers.miss("Not so", f"http://localhost:11434{path}").body.read())[
            "error"
        ]

    assert error("/api/chat") == "Not so"
    assert (
        error("/v1/chat/completions")["message"]
        == error("/api/chat/completions")["message"]
        == "Not so"
    )
