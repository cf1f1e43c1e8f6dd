"""What redaction adds to the recording of 147 streamed calls."""

import functools
import itertools
import random
import sys

from bench import common

CALLS, ROUNDS, KEYS = 147, 7, 12
# Nothing is searched, and since nothing is learned, nothing is replaced.
_WITHOUT_REDACTION = """import runpy, sys
from replay_runner.trace.redaction.redactor import Redactor
for name in dir(Redactor):
    if name.startswith(("scan", "learn")):
        setattr(Redactor, name, lambda *_, **__: None)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""
# Both import the same before the command starts.
_WITH_REDACTION = _WITHOUT_REDACTION.replace("dir(Redactor)", "()")


def main() -> None:
    with common.project_with("long_chat.py") as (project, _):
        chance = random.Random(0)
        project.env |= {f"SERVICE_{n}_KEY": chance.randbytes(20).hex() for n in range(KEYS)}
        ids = itertools.count()

        def record(script: str) -> None:
            wrapper = sys.executable, "-c", script
            project.record("python", "long_chat.py", CALLS, id=f"run{next(ids)}", wrapper=wrapper)

        scripts = {"without redaction": _WITHOUT_REDACTION, "with redaction": _WITH_REDACTION}
        contenders = {name: functools.partial(record, script) for name, script in scripts.items()}
        times = common.medians(contenders, ROUNDS)
    ratio = times["with redaction"] / times["without redaction"]
    verdicts = {"with redaction": f"{ratio:.2f}x: " + common.against(ratio <= 1.1, "1.1x")}
    common.show([(name, f"{spent:.2f} s", verdicts.get(name, "")) for name, spent in times.items()])
