"""The agents in tests/agents/clients, which are written on real client libraries."""

from dataclasses import dataclass

from tests.support import providers

OLD_WORD, NEW_WORD = "polite", "blunt"
FAKE_KEYS = {
    "OPENAI_API_KEY": "sk-fake-0123456789abcdefghijklmnopqrstuv",
    "ANTHROPIC_API_KEY": "sk-ant-fake-0123456789abcdefghijklmnopqrstuv",
    "GEMINI_API_KEY": "fake-gemini-0123456789abcdefghijklmnop",
    "AWS_ACCESS_KEY_ID": "AKIAFAKEFAKEFAKEFAKE",
    "AWS_SECRET_ACCESS_KEY": "fake0123456789abcdefghijklmnopqrstuvwxyz",
}
_INTERPRETERS = {"py": "python", "sh": "sh", "mjs": "node"}


@dataclass(frozen=True)
class Client:
    name: str
    script: str
    prompt_path: str = "messages[0].content"
    """Where in the first request that carries the prompt the word to change stands."""
    provider: str = "openai"
    output: str = providers.ANSWER + "\n"

    @property
    def command(self):
        return _INTERPRETERS[self.script.rpartition(".")[2]], self.script

    def install(self, project):
        project.env |= FAKE_KEYS
        project.add_agent("clients/shop.py")
        project.add_agent(f"clients/{self.script}")

    def change_one_word(self, project):
        project.edit(self.script, OLD_WORD, NEW_WORD)

    def is_the_change(self, divergence):
        return (
            (divergence["kind"], divergence["path"]) == ("changed", self.prompt_path)
            and OLD_WORD in str(divergence["recorded"])
            and NEW_WORD in str(divergence["replayed"])
        )


OPENAI = Client("openai", "on_openai.py")
ANTHROPIC = Client("anthropic", "on_anthropic.py", "system", "anthropic")
LANGGRAPH = Client("langgraph", "on_langgraph.py")
CURL = Client("curl", "on_curl.sh")
LLM = Client("llm", "on_llm.sh")
