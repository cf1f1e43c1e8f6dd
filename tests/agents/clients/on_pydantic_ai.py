import asyncio
import os
from datetime import UTC, datetime

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shop import order_status

# This endpoint gives tool calls no ids, so the framework makes them up.
provider = OpenAIProvider(
    base_url="https://generativelanguage.googleapis.com/v1beta/openai/",
    api_key=os.environ["GEMINI_API_KEY"],
)
agent = Agent(OpenAIChatModel("gemini-2.5-flash", provider=provider), tools=[order_status])


@agent.instructions
def instructions():
    return f"You are a polite support agent. It is {datetime.now(UTC).isoformat()}."


print(asyncio.run(agent.run("Where are orders 1042 and 1043?")).output)
