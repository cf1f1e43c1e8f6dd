"""What the verdict says about mocked servers, hooked functions and approvals."""

from replay_mocks import hooks
from replay_mocks.protocols import server_launched_by
from replay_runner.trace.events import FileChange, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Divergence


def check_approvals(replayed: Trace, recorded_steps: dict[int, int], findings: Findings) -> None:
    """Reports each unapproved guarded call, even if recorded so. `recorded_steps` maps replay steps."""
    for hook in hooks.unapproved(hooks.hooks_in(replayed.of_type(Http))):
        step = hook.exchange.step
        findings.divergences.append(
            Divergence(
                step=recorded_steps.get(step, step), replay_step=step, kind="extra",
                subject=f"tool {hook.name}", replayed=hook.fields.get("arguments"),
                cause="guarded action taken without its approval",
            )
        )  # fmt: skip


def name_what_did_not_run(recorded: Trace, replayed: Trace, findings: Findings) -> None:
    if replayed.run.role != "replay":
        return
    for fact in replayed.facts("container"):
        findings.not_compared.append(f"the answers from {fact.value}: a tool container gave them")
    exchanges = recorded.of_type(Http)
    for name in sorted(set(map(server_launched_by, exchanges)) - {""}):
        findings.not_compared.append(
            f"the MCP server {name}, its code and its effects: it was mocked"
        )
    answered = [e for e in replayed.of_type(Http) if e.answered_from]
    hooked = hooks.hooks_in(answered if "wire" in recorded.run.lacks else exchanges)
    if names := sorted({hook.name for hook in hooked if hook.kind == "tool"}):
        findings.not_compared.append(
            f"the code and the effects of the hooked tools {', '.join(names)}: they did not run"
        )
    if not recorded.run.source and hooks.version_of(exchanges) == 1:
        findings.not_compared.append(
            "the hooks' `self`, and their objects past three levels: an older version recorded them"
        )
    changes = recorded.of_type(FileChange)
    shared = {c.path for c in changes if c.written_by} & {
        c.path for c in changes if not c.written_by
    }
    for path in sorted(shared):
        findings.not_compared.append(f"what the agent wrote to {path} before a tool wrote to it")
