"""The HTTP client of the tests' one-behaviour agents."""

import json
import os
import urllib.request

URL = os.environ["URL"]


def call(path, body=None, headers=None, timeout=30, method=None):
    data = None if body is None else json.dumps(body).encode()
    url = path if "://" in path else URL + path
    request = urllib.request.Request(url, data, headers or {}, method=method)
    with urllib.request.urlopen(request, timeout=timeout) as response:
        return json.load(response)


def chat(*contents, system="You are a careful support agent.", **more):
    messages = [{"role": "system", "content": system}]
    messages += [{"role": "user", "content": content} for content in contents]
    return call("/v1/chat/completions", {"model": "m", "messages": messages, **more})
