import pytest

from replay_runner.formats.exporting import genai
from tests.support.modelcalls import asked


@pytest.mark.parametrize(
    ("api", "members"),
    [
        ("chat", {"max_completion_tokens": 7, "top_p": 0.5}),
        ("responses", {"max_output_tokens": 7, "top_p": 0.5}),
        ("messages", {"max_tokens": 7, "top_p": 0.5}),
        ("generate_content", {"generationConfig": {"maxOutputTokens": 7, "topP": 0.5}}),
        ("interactions", {"generation_config": {"max_output_tokens": 7, "top_p": 0.5}}),
        ("converse", {"inferenceConfig": {"maxTokens": 7, "topP": 0.5}}),
        ("cohere_v2", {"max_tokens": 7, "p": 0.5}),
        ("ollama_chat", {"options": {"num_predict": 7, "top_p": 0.5}}),
    ],
)
def test_parameters_are_found_under_each_providers_name_for_them(api, members):
    attributes = genai.attributes(asked(api, **members))
    assert (attributes["gen_ai.request.max_tokens"], attributes["gen_ai.request.top_p"]) == (7, 0.5)
