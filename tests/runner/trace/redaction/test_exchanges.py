import base64

import pytest

from replay_mocks.exchange import Body, Request, Response
from replay_runner.base.config import RedactSettings
from replay_runner.trace.redaction.exchanges import redact_request, redact_response, repeat_response
from replay_runner.trace.redaction.redactor import Redactor

KEY = "q7Lm2Xv9Rt4Kp8Zs1Wd6"


def redactor(**settings):
    return Redactor(b"salt", RedactSettings(**settings))


def sent(made, *headers, query="", body=b""):
    request = Request(
        method="POST", url=f"http://h.test/?{query}", headers=headers, body=Body(body)
    )
    redacted = redact_request(made, request)
    assert redact_request(made, redacted) == redacted
    return redacted


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("Authorization", "Bearer {}"), ("AUTHORIZATION", "{}"), ("x-aPi-kEy", "{}"),
        ("api-key", "{}"), ("X-Goog-Api-Key", "{}"), ("Proxy-Authorization", "Token {}"),
        ("Authorization", "Api-Key {}"), ("cOOkie", "a=1; session={}; b=2"), ("Cookie", 'x="{}"'),
        ("Referer", "http://h.test/?access_token={}"), ("X-Amz-Security-Token", "{}"),
    ],
)  # fmt: skip
def test_a_credential_header_teaches_its_secret(name, form):
    made = redactor()
    [(_, value)] = sent(made, (name, form.format(KEY))).headers
    assert value == form.format(made.text(KEY)) and KEY not in value


@pytest.mark.parametrize("header", [("Authorization", "Bearer {}"), ("Cookie", "sid={}")])
def test_a_credential_of_plain_letters_is_learnt_too(header):
    made = redactor()
    sent(made, (header[0], header[1].format("opensesame")))
    assert made.text("opensesame").startswith("REPLAY_SECRET_")


def test_a_short_credential_is_hidden_only_in_its_header():
    request = sent(redactor(), ("Authorization", "Bearer abc"), body=b"abc")
    assert (
        request.headers[0][1].startswith("Bearer REPLAY_SECRET_") and request.body.read() == b"abc"
    )


@pytest.mark.parametrize(
    "header",
    [
        ("Idempotency-Key", KEY), ("Sec-WebSocket-Key", KEY), ("X-Request-Id", KEY),
        ("x-ratelimit-remaining-tokens", "149999000"), ("Cookie", "theme=dark"),
        ("WWW-Authenticate", 'Bearer realm="shop"'), ("OpenAI-Organization", "org-12345678"),
        ("Cookie", "x" * 400_000),
    ],
    ids=lambda header: header[0],
)  # fmt: skip
def test_a_harmless_header_stays(header):
    assert sent(redactor(), header).headers == (header,)


@pytest.mark.parametrize("form", ["user:{}", "{}:", "{}:X"])
def test_basic_auth_matches_what_the_replayed_agent_encodes(form):
    made = redactor()
    recorded = sent(made, ("Authorization", basic(form.format(KEY))))
    assert KEY.encode() not in base64.b64decode(recorded.headers[0][1][6:])
    assert sent(redactor(), ("Authorization", basic(form.format(made.text(KEY))))) == recorded


def test_basic_auth_that_the_agent_was_given_encoded():
    made, value = redactor(), basic(f"user:{KEY}")
    made.learn_variables([("SHOP_AUTH", value)])
    assert sent(made, ("Authorization", value)).headers[0][1] == "Basic REPLAY_SECRET_SHOP_AUTH"


@pytest.mark.parametrize("spelled", ["a%2fb%2Bc1234567", "a/b+c1234567", "%61%2Fb%2Bc1234567"])
def test_a_known_secret_in_a_query_however_it_is_quoted(spelled):
    made = redactor()
    made.learn_variables([("API_KEY", "a/b+c1234567")])
    assert sent(made, query=f"token={spelled}").url.endswith("?token=REPLAY_SECRET_API_KEY")


def test_parameters_of_queries_and_forms():
    harmless, form = f"key=name&pageToken={KEY[::-1]}", "application/x-www-form-urlencoded"
    assert sent(redactor(), query=harmless).url.endswith(harmless)
    assert KEY not in sent(redactor(), query=f"a=1&key={KEY}").url
    request = sent(redactor(), ("Content-Type", form), body=f"a=1&client_secret={KEY}".encode())
    assert request.body.read().startswith(b"a=1&client_secret=REPLAY_SECRET_")


def test_names_and_keep_hold_for_headers():
    made = redactor(names=["X-Door"], keep=["X-Auth"])
    door, kept = sent(made, ("x-door", "4711"), ("x-auth", KEY)).headers
    assert door[1].startswith("REPLAY_SECRET_") and kept[1] == KEY


def test_an_answer_keeps_its_cookie_attributes_and_its_chunks():
    made = redactor()
    head = Response(status=200, headers=(("Set-Cookie", f"id={KEY}; Domain=shop1.example"),))
    answer = redact_response(
        made, head, [(b"a " + KEY[:5].encode(), 1), (f"{KEY[5:]} b".encode(), 2)]
    )
    hidden = made.text(KEY)
    assert answer.headers[0][1] == f"id={hidden}; Domain=shop1.example"
    assert answer.pieces() == [(f"a {hidden}".encode(), 1), (b" b", 2)]


def test_an_answer_that_goes_out_as_it_is_stored_is_kept_as_a_search_would_keep_it():
    head = Response(status=200, headers=(("x-api-key", KEY),), body=Body(b"one two"), at=1)
    pieces = [(b"one ", 1.5), (b"", 1.75), (b"two", 2.0)]
    searched = redact_response(redactor(), head, pieces)
    assert repeat_response(redactor(), head, pieces) == searched
    assert KEY not in repr(searched.headers)


def test_an_answer_that_was_fitted_to_the_agent_does_not_count_as_stored():
    head, pieces = Response(status=200, body=Body(b"REPLAY_SECRET_KEY")), [(KEY.encode(), 0.0)]
    assert repeat_response(redactor(), head, pieces) is None
    assert pieces == [(KEY.encode(), 0.0)]
