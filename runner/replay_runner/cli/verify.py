"""`replay verify`"""

import sys

import click

from replay_runner.cli.common import json_option, open_store, print_json, print_text
from replay_runner.errors import DamagedTrace, InputError
from replay_runner.views.text import count, safe


@click.command()
@click.argument("trace_id", metavar="[ID]", required=False)
@json_option
def verify(trace_id: str | None, as_json: bool) -> None:
    """Check a trace, or all, against its hash chain. Exits 1 if one is damaged."""
    store = open_store()
    results, lines = [], []
    for name in store.ids() if trace_id is None else [store.resolve(trace_id)]:
        try:
            trace = store.open(name)
            trace.verify()
        except InputError as error:
            if trace_id is not None and not isinstance(error, DamagedTrace):
                raise
            results.append({"id": name, "intact": False, "problem": str(error)})
            lines.append(safe(str(error)))
        else:
            results.append(
                {"id": name, "intact": True, "complete": trace.complete, "head": trace.head}
            )
            state = "intact" if trace.complete else "intact, but incomplete"
            steps = count(trace.step_count, "step")
            lines.append(f"{safe(name)}: {state}; {steps}, head {trace.head}")
    if as_json:
        print_json({"traces": results})
    else:
        print_text("\n".join(lines) or f"no traces in {safe(str(store.root))}")
    sys.exit(0 if all(result["intact"] for result in results) else 1)


COMMANDS = (verify,)
