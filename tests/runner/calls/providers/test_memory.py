from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.memory import Memory
from tests.support import corpus
from tests.support.modelcalls import exchange


@corpus.required
def test_real_calls_decode_the_same_from_memory():
    memory = Memory()
    exchanges = [each for name in corpus.CASSETTES for each in corpus.exchanges(name)]
    afresh = list(map(decode, exchanges))
    assert {call.api for call in afresh if call} >= {"chat", "messages", "converse"}
    for _ in range(2):
        assert [decode(each, memory) for each in exchanges] == afresh


def test_values_that_python_calls_equal_are_kept_apart():
    def arguments(value):
        block = {"type": "tool_use", "id": "t", "name": "set", "input": {"to": value}}
        request = {"model": "m", "messages": [{"role": "assistant", "content": [block]}]}
        return decode(exchange("/v1/messages", request), memory).messages[0].tool_calls[0].arguments

    memory = Memory()
    assert [repr(arguments(value)["to"]) for value in (1, True, 1.0)] == ["1", "True", "1.0"]
