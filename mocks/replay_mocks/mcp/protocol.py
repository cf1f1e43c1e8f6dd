"""MCP's revisions, and the marks by which a message shows what it belongs to."""

from typing import Any

from replay_mocks.codecs import jsonrpc

HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS = "2026-07-28"

RESERVED = "io.modelcontextprotocol/"
VERSION_KEY = RESERVED + "protocolVersion"
CAPABILITIES_KEY = RESERVED + "clientCapabilities"


def stated_version(params: dict[str, Any]) -> Any:
    """Returns the protocol version in the parameters. Only a stateless request states one."""
    return jsonrpc.meta(params).get(VERSION_KEY)


def needs_input(reply: jsonrpc.Message) -> bool:
    return jsonrpc.result(reply).get("resultType") == "input_required"


def task_of(reply: jsonrpc.Message | None) -> Any:
    """The id of the task that a server started.

    The call's result then comes from `tasks/result` in 2025-11-25, and from `tasks/get` since.
    """
    result = jsonrpc.result(reply)
    task = result if result.get("resultType") == "task" else result.get("task")
    return task.get("taskId") if isinstance(task, dict) else None


def task_outcome(reply: jsonrpc.Message) -> jsonrpc.Message | None:
    """Reads a stateless server's reply to `tasks/get` as the call's. None while the task goes on."""
    task = jsonrpc.result(reply)
    if "error" in reply:
        return reply
    if task.get("status") == "completed":
        return {"result": task.get("result")}
    if task.get("status") in ("failed", "cancelled"):
        said = task.get("statusMessage") or f"the task's status is {task['status']}"
        return {"error": task.get("error") or {"code": jsonrpc.INTERNAL_ERROR, "message": said}}
    return None
