"""Tells the agent's own events from those of the tools that a replay does not run."""

from collections import deque
from collections.abc import Sequence

from replay_mocks import hooks
from replay_mocks.protocols import GRPC, launched_servers, protocol_of
from replay_mocks.protocols.wire import is_setup
from replay_runner.trace.events import Command, Connection, Http
from replay_runner.trace.reader import Trace


class Ownership:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        exchanges = [exchange for exchange in trace.of_type(Http) if not exchange.inbound]
        # In a replay no tool runs, so whatever happens there is the agent's doing.
        is_from_spans = "wire" in trace.run.lacks
        ran = exchanges if trace.run.role == "recording" and not is_from_spans else []
        self.servers = launched_servers(ran)
        self.tools = [hook for hook in hooks.hooks_in(ran) if hook.kind in hooks.WITH_RESULT]
        own = [exchange for exchange in exchanges if exchange.origin.owner not in self.servers]
        self.exchanges = [exchange for exchange in own if not is_setup(exchange)]
        """Without those that an MCP server made, or the agent's callers, and without `setups`."""
        self.setups = list(filter(is_setup, own))
        self.spare = self.during_tools(self.exchanges)
        """The steps that began while a hooked function ran. They may be its own, or the agent's."""
        if is_from_spans:  # a tool's span is asked for only where the agent has a hook on that tool
            self.spare = {hook.exchange.step for hook in hooks.hooks_in(exchanges)}
        connections = [c for c in trace.of_type(Connection) if c.owner not in self.servers]
        if any(connection.protocol == "udp" for connection in connections):
            # gRPC ranks a name's addresses by connecting a UDP socket to each, and sends nothing.
            ranked = {("udp", e.address) for e in exchanges if protocol_of(e) is GRPC}
            connections = [c for c in connections if (c.protocol, c.address) not in ranked]
        of_tools = self.during_tools(connections)
        self.connections = [c for c in connections if c.step not in of_tools]

    def during_tools(self, events: Sequence[Http | Connection | Command]) -> set[int]:
        to_come = deque(tool for tool in self.tools if tool.outcome)
        running: list[hooks.Hook] = []
        steps = set()
        for event in events:
            while to_come and to_come[0].exchange.step < event.step:
                running.append(to_come.popleft())
            running = [tool for tool in running if event.at < tool.exchange.finished_at]
            if any(_may_be_of(tool, event) for tool in running):
                steps.add(event.step)
        return steps


def _may_be_of(tool: hooks.Hook, event: Http | Connection | Command) -> bool:
    if isinstance(event, Http):
        return tool.may_have_made(event.origin)
    return tool.may_have_started(event.process)
