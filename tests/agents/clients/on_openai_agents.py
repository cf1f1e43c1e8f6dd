from datetime import datetime

from agents import Agent, Runner, function_tool
from shop import order_status


def instructions(_context, _agent):
    return f"You are a polite support agent. It is {datetime.now():%A, %d %B %Y, %H:%M}."


agent = Agent(
    name="support",
    model="gpt-4o-mini",
    instructions=instructions,
    tools=[function_tool(order_status)],
)
print(Runner.run_sync(agent, "Where are orders 1042 and 1043?").final_output)
