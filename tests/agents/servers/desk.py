"""A support desk on FastAPI. It crashes on an order that the shop has no date for."""

import json
import os
import uuid

import httpx
import openai
from fastapi import BackgroundTasks, FastAPI, Header
from fastapi.responses import StreamingResponse

app = FastAPI()
model = openai.AsyncOpenAI()
shop = httpx.AsyncClient(base_url=os.environ["SHOP_URL"])


@app.post("/ask")
async def ask(question: dict, later: BackgroundTasks, x_replay_run_id: str = Header("")):
    episode = {"X-Replay-Run-Id": x_replay_run_id}
    order = (await shop.get(f"/orders/{question['order']}", headers=episode)).json()
    stream = await model.chat.completions.create(
        model="gpt-4.1-mini",
        messages=[{"role": "user", "content": f"{question['order']} is {order['status']}"}],
        stream=True,
        extra_headers=episode,
    )
    words = [chunk.choices[0].delta.content async for chunk in stream if chunk.choices]
    ticket, due = str(uuid.uuid4()), order["due"].upper()
    later.add_task(shop.post, "/tickets", json={"ticket": ticket}, headers=episode)
    events = [*({"word": word} for word in words if word), {"ticket": ticket, "due": due}]
    lines = (f"data: {json.dumps(event)}\n\n" for event in events)
    return StreamingResponse(lines, media_type="text/event-stream")
