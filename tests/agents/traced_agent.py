"""Looks up two orders through OpenAI's SDK, traced by OpenInference into OTLP JSON Lines.

Each argument is one conversation: chat, stream or responses.
"""

import json
import os
import sys

import openai

SYSTEM = "You are a careful support agent."
ORDERS = {"1042": "shipped", "1043": "delayed"}
TOOL = {
    "name": "order_status",
    "description": "Where an order is.",
    "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}},
}


def trace_into(path):
    from google.protobuf.json_format import MessageToJson
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

    class ToFile(SpanExporter):
        def export(self, spans):
            with open(path, "a") as file:
                print(MessageToJson(encode_spans(spans), indent=None), file=file)
            return SpanExportResult.SUCCESS

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ToFile()))
    OpenAIInstrumentor().instrument(tracer_provider=provider)


def order_status(arguments):
    order = json.loads(arguments)["order_id"]
    return f"{order} is {ORDERS[order]}"


def on_chat(client, messages, streamed):
    ask = {"model": "m", "temperature": 0, "tools": [{"type": "function", "function": TOOL}]}
    while True:
        if streamed:
            with client.chat.completions.stream(messages=messages, **ask) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(messages=messages, **ask).choices[0].message
        if not message.tool_calls:
            return message.content
        calls = [
            (call.id, call.function.name, call.function.arguments) for call in message.tool_calls
        ]
        made = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": a}}
            for i, n, a in calls
        ]
        messages.append({"role": "assistant", "tool_calls": made})
        messages += [
            {"role": "tool", "tool_call_id": i, "content": order_status(a)} for i, _, a in calls
        ]


def on_responses(client, items):
    while True:
        response = client.responses.create(
            model="m", temperature=0, input=items, tools=[{"type": "function", **TOOL}]
        )
        if response.output_text:
            return response.output_text
        items += [call.model_dump(exclude_none=True) for call in response.output]
        items += [
            {
                "type": "function_call_output",
                "call_id": c.call_id,
                "output": order_status(c.arguments),
            }
            for c in response.output
        ]


if "SPANS" in os.environ:
    trace_into(os.environ["SPANS"])
client = openai.OpenAI(base_url=os.environ["URL"] + "/v1", api_key="not-needed")
for mode in sys.argv[1:]:
    opening = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "1042 and 1043?"}]
    if mode == "responses":
        print(on_responses(client, opening))
    else:
        print(on_chat(client, opening, mode == "stream"))
