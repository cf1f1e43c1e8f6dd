import asyncio
import uuid
from datetime import UTC, datetime

from anthropic import AsyncAnthropic
from shop import order_status

SYSTEM = f"You are a polite support agent. It is {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC."
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}


async def run_tool(call):
    result = await asyncio.to_thread(order_status, **call.input)
    return {"type": "tool_result", "tool_use_id": call.id, "content": result}


async def main():
    client, session = AsyncAnthropic(), uuid.uuid4().hex
    messages = [{"role": "user", "content": "Where are orders 1042 and 1043?"}]
    while True:
        async with client.messages.stream(
            model="claude-haiku-4-5",
            max_tokens=500,
            system=SYSTEM,
            messages=messages,
            tools=[{"name": "order_status", "input_schema": SCHEMA}],
            metadata={"user_id": session},
        ) as stream:
            async for text in stream.text_stream:
                print(text, end="", flush=True)
            answer = await stream.get_final_message()
        if answer.stop_reason != "tool_use":
            break
        results = await asyncio.gather(*map(run_tool, answer.content))
        messages.append({"role": "assistant", "content": answer.content})
        messages.append({"role": "user", "content": results})
    print()


asyncio.run(main())
