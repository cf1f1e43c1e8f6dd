"""Tells the agent's own events from those of the tools that a replay does not run."""

from replay_mocks import hooks
from replay_mocks.mcp import stdio
from replay_runner.trace.events import Connection, Http
from replay_runner.trace.reader import Trace


class Ownership:
    def __init__(self, trace: Trace) -> None:
        exchanges = [exchange for exchange in trace.of_type(Http) if not exchange.inbound]
        # In a replay no tool runs, so whatever happens there is the agent's doing.
        is_from_spans = "wire" in trace.run.lacks
        ran = exchanges if trace.run.role == "recording" and not is_from_spans else []
        self.servers = {
            e.origin.connection: e.request.url.split("/")[2] for e in ran if stdio.is_launch(e)
        }
        self.tools = [hook for hook in hooks.hooks_in(ran) if hook.kind in hooks.WITH_RESULT]
        self.exchanges = [e for e in exchanges if e.origin.owner not in self.servers]
        """Without those that an MCP server made, or the agent's callers."""
        self.spare = {e.step for e in self.exchanges if self._is_during_a_tool(e)}
        """The steps that began while a hooked function ran. They may be its own, or the agent's."""
        if is_from_spans:  # a tool's span is asked for only where the agent has a hook on that tool
            self.spare = {hook.exchange.step for hook in hooks.hooks_in(exchanges)}
        self.connections = [
            connection
            for connection in trace.of_type(Connection)
            if connection.owner not in self.servers and not self._is_during_a_tool(connection)
        ]

    def _is_during_a_tool(self, event: Http | Connection) -> bool:
        return any(
            tool.exchange.step < event.step
            and event.at < tool.exchange.finished_at
            and tool.outcome
            and (isinstance(event, Connection) or tool.may_have_made(event.origin))
            for tool in self.tools
        )
