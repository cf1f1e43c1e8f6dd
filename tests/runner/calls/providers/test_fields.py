import pytest

from replay_runner.calls.providers.fields import describe_field

CHAT = {
    "messages": [
        {"role": "developer", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
        {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f"}}]},
        {"role": "tool", "content": "4"},
        {"role": "assistant", "content": "Four"},
    ]
}
RESPONSES = {
    "input": [
        {"role": "user", "content": "Hello"},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "arguments": "{}"},
        {"type": "function_call_output", "output": "4"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text"}]},
    ]
}
ANTHROPIC = {
    "messages": [
        {"role": "assistant", "content": [{"type": "text"}, {"type": "tool_use"}]},
        {"role": "user", "content": [{"type": "tool_result"}, {"type": "text"}]},
        {"role": "user", "content": [{"type": "tool_result"}]},
    ]
}
GEMINI = {
    "contents": [
        {"parts": [{"text": "Hello"}]},
        {"role": "model", "parts": [{"text": "Hm"}, {"function_call": {"name": "f"}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f"}}]},
    ]
}
CONVERSE = {
    "messages": [
        {"role": "assistant", "content": [{"text": "Hm"}, {"toolUse": {"name": "f"}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "t"}}]},
    ],
    "toolConfig": {"tools": []},
}


@pytest.mark.parametrize(
    ("request_json", "path", "expected"),
    [
        (CHAT, "messages[0].content", "system prompt"),
        (CHAT, "messages[1].content[0].text", "user input"),
        (CHAT, "messages[2]", "tool arguments"),
        (CHAT, "messages[2].content", "assistant message"),
        (CHAT, "messages[2].tool_calls[0].function.arguments", "tool arguments"),
        (CHAT, "messages[3].content.tool_calls", "tool result"),
        (CHAT, "messages[4].content", "assistant message"),
        (CHAT, "messages[9].content", "user input"),
        (CHAT, "messages[9].tool_calls[0]", "tool arguments"),
        (CHAT, "messages", "user input"),
        (CHAT, "tools[1].function.description", "tool schema"),
        (CHAT, "temperature", "model or parameters"),
        (CHAT, "response_format.json_schema.schema.properties.tools", "model or parameters"),
        (CHAT, "", "model or parameters"),
        (RESPONSES, "instructions", "system prompt"),
        (RESPONSES, "prompt.variables.city", "user input"),
        ({"input": "Hello"}, "input", "user input"),
        (RESPONSES, "input[0].content", "user input"),
        (RESPONSES, "input[1].encrypted_content", "assistant message"),
        (RESPONSES, "input[2].arguments", "tool arguments"),
        (RESPONSES, "input[3].output", "tool result"),
        (RESPONSES, "input[4].content[0].text", "assistant message"),
        (ANTHROPIC, "system[0].text", "system prompt"),
        (ANTHROPIC, "messages[0].content[0].text", "assistant message"),
        (ANTHROPIC, "messages[0].content[1].input.toolResult", "tool arguments"),
        (ANTHROPIC, "messages[1].content[0].content[0].text", "tool result"),
        (ANTHROPIC, "messages[1].content[1].text", "user input"),
        (ANTHROPIC, "messages[2]", "tool result"),
        (GEMINI, "systemInstruction.parts[0].text", "system prompt"),
        (GEMINI, "system_instruction", "system prompt"),
        (GEMINI, "contents[0].parts[0].text", "user input"),
        (GEMINI, "contents[1].parts[0].text", "assistant message"),
        (GEMINI, "contents[1].parts[1].function_call.args.x", "tool arguments"),
        (GEMINI, "contents[2].parts[0].functionResponse.response.x", "tool result"),
        (GEMINI, "toolConfig.functionCallingConfig.mode", "model or parameters"),
        (CONVERSE, 'messages[0].content[1].toolUse.input["a.b"]', "tool arguments"),
        (CONVERSE, "messages[1].content[0]", "tool result"),
        (CONVERSE, "toolConfig", "tool schema"),
        (CONVERSE, "toolConfig.tools[0].toolSpec.name", "tool schema"),
        (CONVERSE, "toolConfig.toolChoice", "model or parameters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_describe_field(request_json, path, expected):
    assert describe_field(path, request_json) == expected
