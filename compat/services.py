"""What the fan-out and the browser agent need beyond the scripted providers."""

import itertools
import random
import threading
import time

from tests.support import providers

FAN_OUT = 20
RATINGS_TOTAL = sum(range(1, FAN_OUT + 1))

_PAGE = b"""<!doctype html>
<title>Track an order</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="/track.css">
<form><label>Order <input name="order"></label> <button>Track</button></form>
<script src="/track.js"></script>
"""
_STYLE = b"body { font: 20px sans-serif; background: #eef } p { color: #063 }"
_SCRIPT = b"""document.forms[0].onsubmit = async (event) => {
  event.preventDefault();
  const response = await fetch(`/orders/status?_=${Date.now()}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "Idempotency-Key": crypto.randomUUID() },
    body: JSON.stringify({ order_id: event.target.order.value }),
  });
  const result = document.createElement("p");
  result.role = "status";
  result.textContent = (await response.json()).summary;
  document.body.replaceChildren(result);
};
"""


def site(server):
    def file(body, media_type):
        return lambda request: request.reply(body, headers={"Content-Type": media_type})

    providers.serve(server)
    server.routes["/ListAccounts"] = lambda _: []  # Chromium's own call
    server.routes["/track"] = file(_PAGE, "text/html; charset=utf-8")
    server.routes["/track.css"] = file(_STYLE, "text/css")
    server.routes["/track.js"] = file(_SCRIPT, "text/javascript")


def sampling_model(server):
    """Gives every rating once, so equal requests get different answers, and in no set order."""
    ratings = itertools.count(1)
    # The call that is turned away comes back later; all the others must be open at once.
    all_open = threading.Barrier(FAN_OUT - 1)

    def answer(request):
        question = request.seen.json()["messages"][1]["content"]
        if question.startswith("Rate"):
            if (rating := next(ratings)) < FAN_OUT:
                all_open.wait(timeout=60)
            time.sleep(random.uniform(0, 0.2))
            text = str(rating)
        else:
            text = f"The total is {sum(map(int, question.split()))}."
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {"object": "chat.completion", "model": "gpt-4o-mini", "choices": [choice]}

    providers.serve(server)
    server.routes["/v1/chat/completions"] = providers.limited_once(answer)
