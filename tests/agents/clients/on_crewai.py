import uuid
from datetime import datetime

from crewai import Agent, Crew, Task
from crewai.tools import tool
from shop import order_status

agent = Agent(
    role="Support",
    goal="Tell customers where their orders are.",
    backstory=f"You are a polite support agent. It is {datetime.now().isoformat()}.",
    tools=[tool(order_status)],
    llm="openai/gpt-4o-mini",
    inject_date=True,
)
task = Task(
    description=f"Ticket {uuid.uuid4()}: where are orders 1042 and 1043?",
    expected_output="One sentence for each order.",
    agent=agent,
)
print(Crew(agents=[agent], tasks=[task], tracing=False).kickoff().raw)
