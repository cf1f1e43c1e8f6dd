"""What LangSmith's own SDK uploads for a LangChain run is read back."""

import openai
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_core.tracers.langchain import LangChainTracer
from langchain_openai import ChatOpenAI
from langsmith import Client, tracing_context
from langsmith.wrappers import wrap_openai

from replay_runner.calls.providers.decode import decode
from replay_runner.trace.events import Http
from replay_runner.verdict import conversation
from tests.support import providers
from tests.support.importing import imported


@tool
def order_status(order_id: str) -> str:
    """Says where an order is."""
    return f"{order_id} is {providers.ORDERS[order_id]}"


def test_the_calls_are_those_that_went_to_the_model(tmp_path, server):
    uploads, sent = [], []

    def collect(request):
        if "/runs" in request.path:
            uploads.append({request.command.lower(): [request.seen.json()]})
        return {}

    def model(request):
        sent.append(request.seen.json())
        return providers.openai_chat(request)

    server.default, server.routes["/v1/chat/completions"] = collect, model
    client = Client(api_url=server.url, api_key="k", auto_batch_tracing=False)
    config = {"callbacks": [LangChainTracer(client=client)]}
    chat = ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key="k", temperature=0)
    chat, history = (
        chat.bind_tools([order_status]),
        [SystemMessage("Be brief."), HumanMessage("Hi")],
    )
    history.append(chat.invoke(history, config))
    history += [order_status.invoke(call, config) for call in history[-1].tool_calls]
    chat.invoke(history, config)
    with tracing_context(enabled=True, client=client):
        wrapped = wrap_openai(openai.OpenAI(base_url=f"{server.url}/v1", api_key="k"))
        list(wrapped.chat.completions.create(**sent[-1] | {"stream": True}))

    result = imported(tmp_path, uploads)
    calls = list(filter(None, map(decode, result.trace.of_type(Http))))
    for call, body in zip(calls, sent[-3:], strict=True):
        real = decode(Http(request=conversation.request(body)))
        assert conversation.turns(call.messages, keep_ids=True) == conversation.turns(
            real.messages, keep_ids=True
        )
        assert (call.model, call.tools, call.parameters) == ("m", real.tools, {"temperature": 0})
    assert [call.text for call in calls] == ["", providers.ANSWER, providers.ANSWER]
    assert (result.format, result.trace.step_count) == ("langsmith", 5)
    assert result.document()["replayable"]
