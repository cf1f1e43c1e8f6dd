import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from openai import OpenAI
from shop import order_status

NAME = random.choice(["Atlas", "Birch", "Comet", "Delta", "Ember"])
SYSTEM = f"You are {NAME}, a polite support agent. It is {datetime.now().isoformat()}."
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "order_status", "parameters": PARAMETERS}}]


def run_tool(call):
    result = order_status(**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": result}


client, session = OpenAI(), str(uuid.uuid4())
messages = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": "Where are orders 1042 and 1043?"},
]
while True:
    calls = {}
    for chunk in client.chat.completions.create(
        model="gpt-4o-mini",
        messages=messages,
        tools=TOOLS,
        user=session,
        stream=True,
        stream_options={"include_usage": True},
    ):
        for choice in chunk.choices:
            print(choice.delta.content or "", end="", flush=True)
            for part in choice.delta.tool_calls or ():
                function = {"name": part.function.name, "arguments": ""}
                calls.setdefault(
                    part.index, {"id": part.id, "type": "function", "function": function}
                )
                calls[part.index]["function"]["arguments"] += part.function.arguments
    if not calls:
        break
    messages.append({"role": "assistant", "tool_calls": list(calls.values())})
    with ThreadPoolExecutor() as pool:
        messages += pool.map(run_tool, calls.values())
print()
