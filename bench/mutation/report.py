"""Sorts the results, lists each one that needs a look, and holds the counts against the targets."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from bench.common import against, show
from bench.mutation.trial import UNEDITED, Result
from compat.running import PASSES

CAUGHT, PASSED = "caught", "rightly passed"
FALSE_PASS, FALSE_ALARM = "false pass", "false alarm"
UNDECIDED, NO_VERDICT = "undecided", "no verdict"
_OUTCOMES = CAUGHT, PASSED, FALSE_PASS, FALSE_ALARM, UNDECIDED, NO_VERDICT
_MOST_FALSE_ALARMS = 0.01


def outcome(result: Result) -> str:
    if result.verdict not in (*PASSES, "diverged"):
        return NO_VERDICT
    if result.world == "undecided":
        return UNDECIDED
    if result.world == "differed":
        return FALSE_PASS if result.verdict in PASSES else CAUGHT
    return PASSED if result.verdict in PASSES else FALSE_ALARM


def _describe(result: Result) -> None:
    world = ": ".join(filter(None, [result.world, result.kind, result.detail]))
    verdict = ": ".join(filter(None, [result.verdict, result.reason]))
    body = "\n".join(filter(None, [f"world    {world}", f"verdict  {verdict}", result.diff]))
    print(f"\n{outcome(result).upper()}  {result.name}\n{textwrap.indent(body, '  ')}")


def _table(title: str, part: int, results: Sequence[Result]) -> None:
    counts = Counter((result.name.split(":")[part], outcome(result)) for result in results)
    names = sorted({name for name, _ in counts})
    rows = [[name, *(str(counts[name, each]) for each in _OUTCOMES)] for name in names]
    print()
    show([[title, *_OUTCOMES], *rows])


def summarise(results: Sequence[Result], *, list_all: bool) -> bool:
    """Returns whether every target is met."""
    controls = [result for result in results if result.name.endswith(UNEDITED)]
    edited = [result for result in results if result not in controls]
    failing = [result for result in controls if outcome(result) != PASSED]
    listed = [result for result in edited if list_all or outcome(result) not in (CAUGHT, PASSED)]
    for result in failing + sorted(listed, key=lambda each: _OUTCOMES.index(outcome(each))):
        _describe(result)
    if listed:
        print(f"\nTo try one of these alone: bench/run mutation --edit {listed[0].name}")
    _table("agent", 0, edited)
    _table("operator", 1, edited)

    counts = Counter(map(outcome, edited))
    differed, same = counts[CAUGHT] + counts[FALSE_PASS], counts[PASSED] + counts[FALSE_ALARM]
    rate = counts[FALSE_ALARM] / same if same else 0
    alarms = f"{counts[FALSE_ALARM]} of {same}, {rate:.1%}"
    targets = [
        ("false passes", f"{counts[FALSE_PASS]} of {differed}", not counts[FALSE_PASS], "0"),
        ("false alarms", alarms, rate < _MOST_FALSE_ALARMS, "under 1%"),
        ("no verdict", f"{counts[NO_VERDICT]} of {len(edited)}", not counts[NO_VERDICT], "0"),
        # Every edit of such an agent diverges, so its false passes cannot show.
        ("unedited agents that fail", f"{len(failing)} of {len(controls)}", not failing, "0"),
    ]  # fmt: skip
    rows = [[name, figure, against(is_met, target)] for name, figure, is_met, target in targets]
    print()
    show([*rows, ["undecided", f"{counts[UNDECIDED]} of {len(edited)}", ""]])
    return all(is_met for _, _, is_met, _ in targets)
