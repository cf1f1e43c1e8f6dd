import pytest

from replay_mocks.exchange import Body, Request, Response
from replay_runner.calls.providers.decode import decode, is_model_call
from tests.support.modelcalls import HELLO, REQUESTS, answered, asked, body, exchange, flags, sse

CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE, *_ = (request for _, request in REQUESTS.values())
ON_CLOUD = {"anthropic_version": "bedrock-2023-05-31", "messages": HELLO}
VERTEX = "/v1/projects/p/locations/l/publishers"


@pytest.mark.parametrize(
    ("path", "request_body", "api", "model", "streamed"),
    [
        ("/openai/deployments/d/chat/completions?api-version=1", CHAT, "chat", "d", False),
        ("/api/v1/chat/completions/", CHAT | {"stream": True}, "chat", "m", True),
        ("/openai/responses?api-version=1", RESPONSES, "responses", "m", False),
        ("/responses", {"prompt": {"id": "pmpt_1"}}, "responses", "", False),
        ("/anthropic/v1/messages?beta=true", MESSAGES, "messages", "m", False),
        (f"{VERTEX}/anthropic/models/c@1:rawPredict", ON_CLOUD, "messages", "c@1", False),
        (f"{VERTEX}/anthropic/models/c:streamRawPredict", ON_CLOUD, "messages", "c", True),
        ("/model/c%3A0/invoke", ON_CLOUD, "messages", "c:0", False),
        ("/model/c/invoke-with-response-stream", ON_CLOUD, "messages", "c", True),
        (f"{VERTEX}/google/models/g:streamGenerateContent", GEMINI, "generate_content", "g", True),
        ("/v1/tunedModels/t%3AgenerateContent", GEMINI, "generate_content", "t", False),
        ("/model/arn%3Aaws%3Ap%2Fx/converse-stream", CONVERSE, "converse", "arn:aws:p/x", True),
    ],
)
def test_routes(path, request_body, api, model, streamed):
    call = decode(exchange(path, request_body))
    assert (call.api, call.model, call.streamed) == (api, model, streamed)


@pytest.mark.parametrize(
    ("path", "request_body"),
    [
        ("/v1/messages", {"to": "+15550100", "text": "Hello"}),
        ("/v1/messages", {"model": "sms", "messages": [{"to": "+15550100", "text": "Hello"}]}),
        ("/v1/messages", {"messages": HELLO}),
        ("/v1/messages/count_tokens", MESSAGES),
        ("/v1/messages/batches", MESSAGES),
        ("/v1/conversations/7/messages", MESSAGES),
        ("/v1/chat/completions/chatcmpl-1", CHAT),
        ("/v1/responses", {"input": "Very satisfied"}),
        ("/v1/surveys/7/responses", {"model": "Hatchback", "input": "Very satisfied"}),
        ("/v1/responses/resp_1/cancel", RESPONSES),
        ("/v1/orders?next=/v1/chat/completions", CHAT),
        ("/v1/models/g:countTokens", GEMINI),
        ("/v1/models/g:generateContent", {"contents": ["a page"]}),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", ON_CLOUD),
        ("/model/titan/invoke", {"inputText": "Hello"}),
        *(
            (path, junk)
            for path, _ in REQUESTS.values()
            for junk in ({}, [], b"", b"a=1", b'{"model":"m","messages":[', {"messages": []})
        ),
    ],
)
def test_lookalikes_are_not_model_calls(path, request_body):
    lookalike = exchange(path, request_body, {"ok": True})
    assert not is_model_call(lookalike.request)
    assert decode(lookalike) is None


@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("PUT", "http://models.test/v1/messages"),
        ("POST", "http://models.test/v1/files"),
        ("POST", "http://[broken/v1/messages"),
    ],
)
def test_method_and_path_decide_before_the_body_is_read(method, url):
    unread = Body.lazy(lambda: pytest.fail("the body was read"), 1, b"digest")
    assert not is_model_call(Request(method=method, url=url, body=unread))


@pytest.mark.parametrize("api", REQUESTS)
class TestEveryApi:
    def test_no_answer(self, api):
        call = answered(api, None, ending="dropped", error="connection refused")
        assert [(message.role, message.text) for message in call.messages] == [("user", "Hello")]
        assert (call.api, call.model, call.error) == (
            api,
            REQUESTS[api][1].get("model", "m"),
            "connection refused",
        )

    def test_an_error_page(self, api):
        call = answered(api, b"<h1>Bad\n gateway</h1>", 502)
        assert (call.error, flags(call)) == ("HTTP 502: <h1>Bad gateway</h1>", {"error"})

    @pytest.mark.parametrize("answer", [b"<h1>Sign in</h1>", b"", {"ok": True}])
    def test_a_success_in_another_format(self, api, answer):
        assert answered(api, answer).error.startswith("the answer is not in this API's format")

    def test_an_error_in_a_stream(self, api):
        call = answered(api, sse({"error": {"type": "overloaded", "message": "Try later"}}))
        assert (call.error, flags(call)) == ("overloaded: Try later", {"error", "cut_off"})

    def test_a_dropped_stream(self, api):
        call = answered(api, b'data: {"half', ending="dropped", error="connection reset")
        assert (call.error, call.cut_off) == ("connection reset", True)


def test_a_plain_answer_that_stops_early():
    call = answered("chat", b'{"choices":[{"message":{"content":"Once upon', ending="dropped")
    assert (call.text, flags(call)) == ("Once upon", {"cut_off"})


def test_the_answer_names_the_model_where_the_request_does_not():
    call = decode(exchange("/chat/completions", {"messages": HELLO}, {"model": "local"}))
    assert call.model == "local"


def test_half_a_surrogate_pair_is_replaced_and_other_text_is_kept():
    call = asked("responses", input="\ud83d \U0001f600 \\ud83d \u2028")
    assert call.messages[0].text == "\ufffd \U0001f600 \\ud83d \u2028"


def test_boundless_nesting():
    assert decode(exchange("/v1/messages", b"[" * 100_000)) is None
    assert "not in this API's format" in answered("messages", b"[" * 100_000).error


@pytest.mark.parametrize(
    ("api", "document", "kind", "error"),
    [
        (
            "converse",
            {"message": "No"},
            "ThrottlingException:http://a.test/",
            "ThrottlingException: No",
        ),
        (
            "messages",
            {"error": {"type": "overloaded_error", "message": "No"}},
            "X",
            "overloaded_error: No",
        ),
        (
            "generate_content",
            [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "No"}}],
            "",
            "RESOURCE_EXHAUSTED: No",
        ),
        ("chat", {"error": {"code": None, "type": "tokens", "message": "No"}}, "", "tokens: No"),
        ("chat", {"statusCode": 429, "message": "No"}, "", "No"),
        ("chat", {"error": "No"}, "", "No"),
    ],
)
def test_each_providers_error_is_named(api, document, kind, error):
    answer = Response(status=429, headers=(("x-amzn-ErrorType", kind),), body=body(document))
    call = decode(exchange(*REQUESTS[api]).model_copy(update={"response": answer}))
    assert call.error == f"HTTP 429: {error}"
