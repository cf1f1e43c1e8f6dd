"""Streamed calls through the openai SDK, with 2 kB more history in each."""

import random
import sys

from openai import OpenAI

client, messages, words = OpenAI(), [], random.Random(1)
for _ in range(int(sys.argv[1])):
    text = " ".join(f"w{words.randrange(10000):04}" for _ in range(290))
    messages.append({"role": "user", "content": text})
    stream = client.chat.completions.create(model="m", messages=messages, stream=True)
    answer = "".join(chunk.choices[0].delta.content for chunk in stream)
    messages.append({"role": "assistant", "content": answer})
print(len(messages), answer)
