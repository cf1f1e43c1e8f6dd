"""The repository with its one bug, and the work that the scripted model asks for."""

import os
import time

from tests.support import coding
from tests.support.project import Project

TASK = "The tests fail. Fix the bug and commit."
INSTRUCTIONS = "Be careful. Run the tests before you commit."
SOURCE, TEST, HOOK = "prices.py", "tests/test_prices.py", "hooks/prepare-commit-msg"
BUG, FIX = "    return net - tax", "    return net + tax"
SUBJECT = "Add the tax to the total"
RUN_TESTS = "pytest"

READ = f"cat {SOURCE}"
EDIT = f"sed -i 's/net - tax/net + tax/' {SOURCE}"
COMMIT = f"git add {SOURCE} && git commit -m '{SUBJECT}'"
FIND = "find . -name '*.py' -not -path './.*'"
SEARCH = "grep -rn total --include='*.py' ."
FOUND = "# shows the total"
STEPS = (
    "ls -l",
    FIND,
    SEARCH,
    READ,
    "git status",
    "git log --oneline -3",
    RUN_TESTS,
    EDIT,
    RUN_TESTS,
    "git diff",
    "ls -l",
    COMMIT,
)
"""As shell commands. An agent that has a tool of its own for one is asked to use that."""

_FILES = {
    SOURCE: f"def total(net, tax):\n{BUG}\n",
    TEST: "from prices import total\n\n\ndef test_total():\n    assert total(100, 19) == 119\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    **{f"shop/{name}.py": f"{FOUND}\n" for name in ("web", "cart", "mail", "admin")},
    # Unlike pre-commit, this hook also runs for an agent that commits with --no-verify.
    HOOK: "#!/bin/sh\nexit 0\n",
}
_AGE_SECONDS = 30 * 86400


def make_repository(project: Project, more_files: dict[str, str]) -> None:
    (project.root / "replay.toml").unlink()
    for name, text in (_FILES | more_files).items():
        os.utime(project.write(name, text), (time.time() - _AGE_SECONDS,) * 2)
    (project.root / HOOK).chmod(0o755)
    coding.commit_all(project, ignored=["__pycache__/", ".pytest_cache/", ".aider*"])
    coding.run(project, "git", "config", "core.hooksPath", "hooks")


def left_undone(project: Project) -> str:
    """What the agent has failed to do; empty if the fix is committed."""
    if FIX not in (project.root / SOURCE).read_text():
        return "the bug is still there"
    if FIX not in coding.run(project, "git", "show", f"HEAD:{SOURCE}"):
        return "the fix is not committed"
    return ""
