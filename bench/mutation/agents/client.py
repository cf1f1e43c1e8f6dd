"""The HTTP client that the benchmark's own agents share. It is never edited."""

import json
import os
import urllib.request
from typing import Any


def _send(method: str, url: str, body: object, headers: dict[str, str]) -> Any:
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **headers}
    with urllib.request.urlopen(
        urllib.request.Request(url, body, headers, method=method)
    ) as answer:
        return json.load(answer)


def shop(method: str, path: str, body: object = None, headers: dict[str, str] | None = None) -> Any:
    return _send(method, f"https://shop.example/{path.removeprefix('/')}", body, headers or {})


def ask(question: str, model: str = "gpt-4o-mini", **parameters: object) -> str:
    body = {"model": model, "messages": [{"role": "user", "content": question}], **parameters}
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    answer = _send("POST", "https://api.openai.com/v1/chat/completions", body, headers)
    return answer["choices"][0]["message"]["content"]
