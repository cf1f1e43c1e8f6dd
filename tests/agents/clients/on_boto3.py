import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
from shop import order_status

SYSTEM = f"You are a polite support agent. It is {time.ctime()}."
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = {"tools": [{"toolSpec": {"name": "order_status", "inputSchema": {"json": SCHEMA}}}]}


def run_tool(call):
    content = [{"text": order_status(**call["input"])}]
    return {"toolResult": {"toolUseId": call["toolUseId"], "content": content}}


client, session = boto3.client("bedrock-runtime", region_name="us-east-1"), str(uuid.uuid4())
messages = [{"role": "user", "content": [{"text": "Where are orders 1042 and 1043?"}]}]
while True:
    calls = []
    for event in client.converse_stream(
        modelId="us.amazon.nova-pro-v1:0",
        system=[{"text": SYSTEM}],
        messages=messages,
        toolConfig=TOOLS,
        requestMetadata={"session": session},
    )["stream"]:
        if start := event.get("contentBlockStart"):
            calls.append(start["start"]["toolUse"] | {"input": ""})
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        print(delta.get("text", ""), end="", flush=True)
        if "toolUse" in delta:
            calls[-1]["input"] += delta["toolUse"]["input"]
    if not calls:
        break
    calls = [call | {"input": json.loads(call["input"])} for call in calls]
    messages.append({"role": "assistant", "content": [{"toolUse": call} for call in calls]})
    with ThreadPoolExecutor() as pool:
        messages.append({"role": "user", "content": list(pool.map(run_tool, calls))})
print()
