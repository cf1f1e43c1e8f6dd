"""The one shape into which every provider's model calls are decoded."""

from typing import Any, Literal

from replay_mocks.exchange import Model


class ToolCall(Model):
    id: str = ""
    name: str
    arguments: Any = None
    """Parsed JSON, or the text as it came where that is not valid JSON."""
    hosted: bool = False
    """The provider ran it itself."""


class ToolResult(Model):
    call_id: str = ""
    name: str = ""
    content: str = ""
    is_error: bool = False


class Attachment(Model):
    kind: str
    """`image`, `audio`, `video` or `file`."""
    media_type: str = ""
    reference: str = ""
    """A URL, file id or file name; empty for inline data, which stays in the raw body."""


class Message(Model):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[ToolResult, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    path: str = ""
    """Where it stands in the request body: `messages[2]`, `system`, `input[0]`."""


class Tool(Model):
    name: str
    description: str = ""
    parameters: Any = None


class Usage(Model):
    input_tokens: int | None = None
    """All of them, cached ones included."""
    output_tokens: int | None = None
    """All of them, reasoning included."""
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class ModelCall(Model):
    provider: str
    """Whose wire format it is, whichever host served it."""
    api: str
    """`chat`, `responses`, `messages`, `generate_content`, `interactions`, `converse`, `cohere_v1`,
    `cohere_v2`, `ollama_chat` or `ollama_generate`."""
    model: str = ""
    """The model that the request named, or else the one that the answer names."""
    streamed: bool = False
    parameters: dict[str, Any] = {}
    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    hosted_results: tuple[ToolResult, ...] = ()
    """What the provider's own tools returned, where the answer shows it."""
    usage: Usage | None = None
    stop_reason: str = ""
    """In the provider's own words."""
    refused: bool = False
    filtered: bool = False
    cut_off: bool = False
    """A token limit ended the answer, or its stream stopped before the closing event."""
    error: str = ""
