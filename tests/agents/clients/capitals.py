"""Holds the conversation of one cassette in the corpus, through the SDK's own stream parser."""

import json

from openai import OpenAI

CAPITALS = {"UK": "London"}
PARAMETERS = {"type": "object", "properties": {"country": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "get_capital", "parameters": PARAMETERS}}]
TOOLS[0]["function"]["strict"] = True

client = OpenAI()
messages = [{"role": "user", "content": "Look up the UK's capital."}]
while True:
    with client.chat.completions.stream(
        model="gpt-4o-mini", messages=messages, tools=TOOLS
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    for call in message.tool_calls:
        country = json.loads(call.function.arguments)["country"]
        print(f"{call.function.name}({country}) = {CAPITALS[country]}")
        messages.append({"role": "tool", "tool_call_id": call.id, "content": CAPITALS[country]})
print(message.content)
