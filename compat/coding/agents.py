"""The coding agents: how each is set up and started, and what the model says to it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compat.coding import job
from compat.coding.model import Document, Turn
from tests.support.project import Project
from tests.support.server import Server

_DONE = Turn("The total now includes the tax.")
_FAKE_OPENAI_KEY = "sk-compat-0123456789abcdefghijklmn"


@dataclass(frozen=True)
class Agent:
    name: str
    requirements: str
    """A file in requirements/, without its suffix."""
    package: str
    command: tuple[str, ...]
    configure: Callable[[Project, Server], None]
    """Points it at the scripted model, and switches off its calls home."""
    script: Callable[[Path, Document, int], Turn]
    """A `model.Script`, given the repository's path."""
    instructions_file: str = "AGENTS.md"
    instructions: str = job.INSTRUCTIONS
    programs: str = "bin"
    """The folder of its program, as a pattern in its virtual environment."""
    python: str = ""
    has_tools: bool = True
    has_own_sandbox: bool = False
    """None can start under Docker."""


def _configure_claude(project: Project, server: Server) -> None:
    project.env |= {
        "ANTHROPIC_BASE_URL": server.tls_url,
        "ANTHROPIC_API_KEY": "sk-ant-api03-compat-0123456789abcdefghijklmn",
        "NODE_EXTRA_CA_CERTS": project.env["SSL_CERT_FILE"],
        "CLAUDE_CODE_TMPDIR": project.env["TMPDIR"],
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def _claude_turn(root: Path, asked: Document, calls: int) -> Turn:
    if not asked.get("tools") or calls >= len(job.STEPS):
        return _DONE
    step, file = job.STEPS[calls], {"file_path": str(root / job.SOURCE)}
    if step == job.FIND:
        return Turn("I will list the code.", "Glob", {"pattern": "**/*.py"})
    if step == job.SEARCH:
        return Turn("I will search.", "Grep", {"pattern": "total", "output_mode": "content"})
    if step == job.READ:
        return Turn("I will read it.", "Read", file)
    if step == job.EDIT:
        return Turn("I will fix it.", "Edit", file | {"old_string": job.BUG, "new_string": job.FIX})
    return Turn("I will run a command.", "Bash", {"command": step})


def _configure_codex(project: Project, server: Server) -> None:
    project.env["SCRIPTED_API_KEY"] = _FAKE_OPENAI_KEY
    project.write("../home/.codex/config.toml", f"""
        model = "gpt-5.5"
        model_provider = "scripted"
        check_for_update_on_startup = false
        allow_login_shell = false  # /etc/profile would take the project's pytest off PATH
        analytics.enabled = false
        feedback.enabled = false
        features = {{ plugins = false, apps = false }}
        sandbox_workspace_write.writable_roots = ["{project.root}/.git"]  # so that it can commit
        sandbox_workspace_write.exclude_slash_tmp = true  # or it makes /tmp/.git for a while

        [model_providers.scripted]
        name = "scripted"
        base_url = "{server.tls_url}/v1"
        env_key = "SCRIPTED_API_KEY"
        request_max_retries = 0
        stream_max_retries = 0
    """)  # fmt: skip


def _codex_turn(root: Path, asked: Document, calls: int) -> Turn:
    if calls >= len(job.STEPS):
        return _DONE
    command = job.STEPS[calls]
    if command == job.EDIT:
        change = f"*** Update File: {job.SOURCE}\n@@\n-{job.BUG}\n+{job.FIX}"
        command = f"apply_patch <<'END'\n*** Begin Patch\n{change}\n*** End Patch\nEND"
    return Turn("", "exec_command", {"cmd": command, "yield_time_ms": 30_000})


def _configure_litellm(project: Project, server: Server) -> None:
    project.env |= {
        "OPENAI_API_BASE": f"{server.tls_url}/v1",
        "OPENAI_API_KEY": _FAKE_OPENAI_KEY,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }


def _configure_mini(project: Project, server: Server) -> None:
    _configure_litellm(project, server)
    project.env |= {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}


def _mini_turn(root: Path, asked: Document, calls: int) -> Turn:
    commands = (*job.STEPS, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    return Turn("I will run a command.", "bash", {"command": commands[min(calls, len(job.STEPS))]})


def _configure_aider(project: Project, server: Server) -> None:
    _configure_litellm(project, server)
    # It downloads a list of models unless it knows those that it uses.
    known = {"max_input_tokens": 128_000, "litellm_provider": "openai"}
    models = dict.fromkeys(("gpt-4o", "gpt-4o-mini"), known)
    project.write("../home/.aider.model.metadata.json", json.dumps(models))


def _aider_turn(root: Path, asked: Document, calls: int) -> Turn:
    """It has no tools. It applies an edit, asks for a commit message, and runs the tests."""
    if "commit message" in asked["messages"][0]["content"]:
        return Turn(job.SUBJECT)
    edit = f"<<<<<<< SEARCH\n{job.BUG}\n=======\n{job.FIX}\n>>>>>>> REPLACE"
    return Turn(f"{_DONE.text}\n\n{job.SOURCE}\n```python\n{edit}\n```\n")


def _codex(name: str, sandbox: str) -> Agent:
    return Agent(
        name, "codex", "openai-codex-cli-bin", ("codex", "exec", "--sandbox", sandbox, job.TASK),
        _configure_codex, _codex_turn, programs="lib/*/site-packages/codex_cli_bin/bin",
        has_own_sandbox=sandbox != "danger-full-access",
    )  # fmt: skip


_AGENTS = (
    Agent(
        "claude", "claude", "claude-agent-sdk",
        ("claude", "-p", job.TASK, "--permission-mode", "acceptEdits", "--allowedTools",
         "Bash,Glob,Grep"),
        _configure_claude, _claude_turn, instructions_file="CLAUDE.md",
        programs="lib/*/site-packages/claude_agent_sdk/_bundled",
    ),
    _codex("codex", "danger-full-access"),
    _codex("codex-sandboxed", "workspace-write"),
    Agent(
        "mini", "mini", "mini-swe-agent",
        ("mini", "-c", "mini.yaml", "-c", "prompt.yaml", "-m", "openai/gpt-4o", "--yolo",
         "--exit-immediately", "-t", job.TASK),
        _configure_mini, _mini_turn, instructions_file="prompt.yaml",
        instructions=f"agent:\n  system_template: {job.INSTRUCTIONS}",
    ),
    Agent(
        "aider", "aider", "aider-chat",
        ("aider", "--model", "gpt-4o", "--yes-always", "--no-check-update", "--no-analytics",
         "--no-show-release-notes", "--read", "AGENTS.md", "--auto-test", "--test-cmd",
         job.RUN_TESTS, "--message", job.TASK, job.SOURCE),
        _configure_aider, _aider_turn, python="3.12", has_tools=False,
    ),
)  # fmt: skip
AGENTS = {agent.name: agent for agent in _AGENTS}
