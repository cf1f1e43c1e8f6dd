"""Trajectories in the Agent Trajectory Interchange Format (ATIF).

A trajectory lists what was said, and not what was sent. A call's prompt is taken to be all the steps
before it, and where the file shows that to be wrong the trace can only be viewed.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, Literal

from pydantic import Field

from replay_runner.base.loose_json import Object, as_text, mapping, string
from replay_runner.formats.importing import limits
from replay_runner.formats.importing.documents import IsoTime, Shape, shaped
from replay_runner.formats.importing.normalize import Reading
from replay_runner.formats.importing.spans import steps
from replay_runner.formats.importing.spans.span import Span

_TICK = 1e-4


class _Part(Shape):
    type: Literal["text", "image", "audio"]
    text: str = ""
    source: dict[str, Any] = {}


class _ToolCall(Shape):
    tool_call_id: str
    function_name: str
    arguments: Any = None


class _Result(Shape):
    source_call_id: str = ""
    content: str | list[_Part] = ""
    subagent_trajectory_ref: list[dict[str, Any]] = []


class _Observation(Shape):
    results: list[_Result] = []


class _Step(Shape):
    source: Literal["system", "user", "agent"]
    timestamp: IsoTime = 0
    model_name: str = ""
    message: str | list[_Part] = ""
    reasoning_content: str = ""
    tool_calls: list[_ToolCall] = []
    observation: _Observation = Field(default_factory=_Observation)
    metrics: dict[str, Any] = {}
    is_copied_context: bool = False
    llm_call_count: int = 1
    extra: dict[str, Any] = {}


class _Agent(Shape):
    name: str = ""
    version: str = ""
    model_name: str = ""
    tool_definitions: list[Any] = []


class _Trajectory(Shape):
    schema_version: str
    session_id: str = ""
    trajectory_id: str = ""
    agent: _Agent
    steps: list[_Step]
    continued_trajectory_ref: str = ""
    subagent_trajectories: list["_Trajectory"] = []


def recognises(document: Any) -> bool:
    return string(mapping(document).get("schema_version")).startswith("ATIF-")


def _parts(content: str | list[_Part]) -> list[Object]:
    if isinstance(content, str):
        return [{"type": "text", "content": content}]
    return [
        {"type": "text", "content": part.text}
        if part.type == "text"
        else {"type": "uri", "modality": part.type, "uri": part.source.get("path")}
        for part in content
    ]


def _text(result: _Result) -> str:
    return "\n".join(part["content"] for part in _parts(result.content) if "content" in part)


def _said(step: _Step) -> Object:
    parts = [{"type": "reasoning", "content": step.reasoning_content}, *_parts(step.message)]
    parts += (
        {"type": "tool_call", "id": c.tool_call_id, "name": c.function_name, "arguments": c.arguments}
        for c in step.tool_calls
    )  # fmt: skip
    return {"role": "assistant" if step.source == "agent" else step.source, "parts": parts}


def _observed(step: _Step) -> Iterator[Object]:
    for result in step.observation.results:
        if result.source_call_id:
            part = {"type": "tool_call_response", "id": result.source_call_id}
            yield {"role": "tool", "parts": [part | {"response": _text(result)}]}
        elif result.content:
            yield {"role": "user", "parts": _parts(result.content)}


def _doubts(trajectory: _Trajectory) -> Iterator[str]:
    """Yields the signs that the steps are not the run's prompts and answers."""
    if trajectory.continued_trajectory_ref:
        yield "it is partial: the run goes on in another file"
    for number, step in enumerate(trajectory.steps, 1):
        results = step.observation.results
        if step.is_copied_context:
            yield "it is partial: the run began in another file"
        elif step.llm_call_count > 1:
            yield f"step {number} stands for {step.llm_call_count} model calls"
        elif "context_management" in step.extra:
            yield f"the history was rewritten at step {number}, so later prompts are not known"
        elif any(result.subagent_trajectory_ref for result in results):
            yield f"step {number} hands over to another agent, whose place in the run is not known"
        elif any(result.content and not result.source_call_id for result in results):
            yield f"step {number} has a result of no tool call, so the next prompt is not known"
    if trajectory.subagent_trajectories:
        yield "it holds other agents' trajectories, whose place in the run is not known"


def _calls_model(step: _Step) -> bool:
    return step.source == "agent" and not step.is_copied_context and step.llm_call_count > 0


def _with_subagents(trajectory: _Trajectory) -> Iterator[_Trajectory]:
    yield trajectory
    for inner in trajectory.subagent_trajectories:
        yield from _with_subagents(inner)


def _check_size(trajectories: list[_Trajectory]) -> None:
    """Each prompt repeats the steps before it, so a small file can make a very large trace."""
    total = 0
    for trajectory in trajectories:
        history = len(as_text(trajectory.agent.tool_definitions))
        for step in trajectory.steps:
            total += history * _calls_model(step)
            history += len(as_text([_said(step), *_observed(step)]))
    if total > limits.MOST_BYTES:
        raise limits.past_limit(f"makes more than {limits.MOST_BYTES >> 20} MB of prompts")


def _calls(trajectory: _Trajectory) -> Iterator[tuple[float, Object]]:
    """Yields the attributes of each model and tool call, with its step's time."""
    history: list[Object] = []
    for step in trajectory.steps:
        said = _said(step)
        if _calls_model(step):
            yield step.timestamp, {
                "gen_ai.operation.name": "chat",
                "gen_ai.response.model": step.model_name or trajectory.agent.model_name,
                "gen_ai.tool.definitions": trajectory.agent.tool_definitions,
                "gen_ai.input.messages": history.copy(),
                "gen_ai.output.messages": [said],
                "gen_ai.usage.input_tokens": step.metrics.get("prompt_tokens"),
                "gen_ai.usage.output_tokens": step.metrics.get("completion_tokens"),
            }  # fmt: skip
        results = {result.source_call_id: result for result in step.observation.results}
        for call in () if step.is_copied_context else step.tool_calls:
            if result := results.get(call.tool_call_id):
                yield step.timestamp, {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": call.function_name,
                    "gen_ai.tool.call.arguments": call.arguments,
                    "gen_ai.tool.call.result": _text(result),
                }  # fmt: skip
        history += [said, *_observed(step)]


def _spans(trajectories: list[_Trajectory], start: float) -> Iterator[Span]:
    root, numbers, now = trajectories[0], count(1), start
    resource = {
        "service.name": root.agent.name, "service.version": root.agent.version,
        "session.id": root.session_id,
    }  # fmt: skip
    for trajectory in trajectories:
        now = start if start else now
        for time, attributes in _calls(trajectory):
            now, name = max(time, now + 2 * _TICK), f"call {next(numbers)}"
            yield Span(root.trajectory_id, name, "", name, now, now + _TICK, attributes, resource)


def read(document: Any) -> Reading:
    root = shaped(_Trajectory, document)
    if not root.schema_version.startswith("ATIF-v1."):
        raise limits.Unreadable(f"is {root.schema_version[:20]!r}. Save it as version 1 of ATIF.")
    trajectories = list(_with_subagents(root))
    limits.check_steps(sum(len(trajectory.steps) for trajectory in trajectories))
    _check_size(trajectories)
    start = next((step.timestamp for step in root.steps if step.timestamp), 0)
    reading = steps.read("atif", _spans(trajectories, start))
    reading.lacks.add("timing")
    if not start:
        reading.started = None
    if doubt := next(_doubts(root), ""):
        reading.lacks_content(doubt)
    return reading
