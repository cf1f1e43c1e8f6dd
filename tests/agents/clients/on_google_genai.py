import uuid
from datetime import datetime

from google import genai
from google.genai import types
from shop import order_status

now = datetime.now().astimezone().isoformat(timespec="seconds")
retries = types.HttpRetryOptions(attempts=3)
client = genai.Client(http_options=types.HttpOptions(retry_options=retries))
config = types.GenerateContentConfig(
    system_instruction=f"You are a polite support agent on ticket {uuid.uuid4()}. It is {now}.",
    tools=[order_status],
)
chat = client.chats.create(model="gemini-2.5-flash", config=config)
for chunk in chat.send_message_stream("Where are orders 1042 and 1043?"):
    if not chunk.function_calls:
        print(chunk.text or "", end="", flush=True)
print()
