"""Twenty calls at once: four samples of each of five questions. Then one call to sum them up."""

import asyncio
import os
import random
import time
import uuid

import aiohttp

URL = "https://api.openai.com/v1/chat/completions"
HEADERS = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
RUN, STARTED = str(uuid.uuid4()), int(time.time())


async def ask(session, system, question):
    messages = [
        {"role": "system", "content": f"{system} The Unix time is {STARTED}."},
        {"role": "user", "content": question},
    ]
    body = {"model": "gpt-4o-mini", "messages": messages, "user": RUN}
    while True:
        async with session.post(URL, json=body) as response:
            if response.status != 429:
                response.raise_for_status()
                return (await response.json())["choices"][0]["message"]["content"]
        await asyncio.sleep(int(response.headers["Retry-After"]) + random.random())


async def main():
    questions = [f"Rate review {number % 5}." for number in range(20)]
    async with aiohttp.ClientSession(headers=HEADERS) as session:
        ratings = await asyncio.gather(
            *(ask(session, "You are a polite critic.", question) for question in questions)
        )
        # In the callers' order, so the request changes if any caller gets another's answer.
        print(await ask(session, "Add these up.", " ".join(ratings)))


asyncio.run(main())
