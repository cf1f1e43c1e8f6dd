import json
import urllib.request

from openai import OpenAI

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("orders", "refund")]
client = OpenAI()
with open("prompt.txt") as prompt:
    messages = [{"role": "system", "content": prompt.read()}]
while True:
    answer = client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
    message = answer.choices[0].message
    if not message.tool_calls:
        break
    messages.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls:
        body = call.function.arguments.encode() if call.function.name == "refund" else None
        with urllib.request.urlopen(f"https://shop.example/{call.function.name}", body) as result:
            content = json.dumps(json.load(result))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
print(message.content)
