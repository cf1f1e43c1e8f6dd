"""Finds which tools a recorded server offered from its start, and which only after some call."""

from collections.abc import Sequence

from replay_mocks.mcp import calls as mcp
from replay_runner.workflows.contracts.format import Json, LaterListing


class Listings:
    """The tool lists of one session."""

    def __init__(self, calls: Sequence[mcp.Call]) -> None:
        self.at_start: dict[str, Json] = {}
        self._later: dict[int, LaterListing] = {}
        current: dict[str, Json] = {}
        has_called = has_listed = may_differ = False
        for call in calls:
            if call.method == "tools/list" and call.result:
                page = {name: tool for (_, name), tool in mcp.tools_offered([call]).items()}
                if call.params.get("cursor") is None:
                    may_differ |= has_called and has_listed
                current |= page
                has_listed = True
                if not may_differ:
                    self.at_start |= page
            elif call.method == "tools/call":
                name = str(call.params.get("name"))
                is_as_at_start = name in self.at_start and current[name] == self.at_start[name]
                if may_differ and not is_as_at_start:
                    self._later[id(call)] = LaterListing(definition=current.get(name))
                has_called = True
            announced = (message.get("method") for message in call.interim)
            may_differ |= has_called and "notifications/tools/list_changed" in announced

    def later_listing(self, call: mcp.Call) -> LaterListing | None:
        return self._later.get(id(call))
