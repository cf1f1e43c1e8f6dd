"""A help desk on FastAPI, with a login, state that callers share, and streamed replies."""

import asyncio
import itertools
import os
import secrets
import time
import uuid

import httpx
import jwt
from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import StreamingResponse

app = FastAPI()
shop = httpx.AsyncClient(base_url=os.environ["SHOP_URL"], timeout=100)
tokens, working = set(), []


@app.post("/login")
async def login(request: Request, x_api_key: str = Header()):
    if x_api_key != os.environ["DESK_API_KEY"]:
        raise HTTPException(403)
    tokens.add(token := secrets.token_urlsafe(24))
    identity = jwt.encode({"sub": "ann", "exp": time.time() + 900}, os.environ["DESK_SECRET"])
    addresses = {"you": list(request.client), "me": request.scope["server"]}
    return {"access_token": token, "id_token": identity, **addresses}


@app.post("/ask")
async def ask(question: dict, authorization: str = Header()):
    if authorization.removeprefix("Bearer ") not in tokens:
        raise HTTPException(401)
    working.append(question["order"])
    order = (await shop.get(f"/orders/{question['order']}")).json()
    working.remove(question["order"])
    return {"ticket": str(uuid.uuid4()), "status": order["status"].upper()}


@app.get("/working")
async def list_working(x_id_token: str = Header()):
    jwt.decode(x_id_token, os.environ["DESK_SECRET"], ["HS256"])
    return working


@app.get("/ticks")
async def ticks(most: int):
    async def events():
        for number in itertools.islice(itertools.count(), most):
            yield f"data: tick {number}\n\n"
            await asyncio.sleep(0.05)

    return StreamingResponse(events(), media_type="text/event-stream")
