"""What counts as a difference between two screens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_mocks.matching.comparer import Comparison
from replay_mocks.matching.differences import Difference
from replay_runner.trace.streams import Cue, Streams, advanced
from replay_runner.verdict.display import Display
from replay_runner.verdict.screen import compare_passing_rows, read_screen, without_spinners

INPUT = "\0"
WIPE = "\r\x1b[2K"
STREAMS = Streams(kinds=("terminal",) * 3, rows=5, columns=30)


def screen(text):
    """The user types at each `INPUT`."""
    data, cues = b"", []
    for piece in text.replace("\n", "\r\n").split(INPUT):
        data += piece.encode()
        cues.append(Cue(output=advanced((0, 0), data)))
    return read_screen(data, STREAMS, cues[:-1])


def differ(recorded, replayed, is_one_program=False):
    old, new = without_spinners(screen(recorded), screen(replayed), is_one_program=is_one_program)
    comparisons = compare_passing_rows(old, new, lambda *rows: Comparison([Difference((), *rows)]))
    return old.lines != new.lines or any(comparison.real for comparison in comparisons)


PLACES = {
    "plain": "Pay {}\n",
    "scrolled away": WIPE + "Pay {}\n" + "more\n" * 50,
    "scrolled in a region": "\x1b[1;3rPay {}\n" + "more\n" * 9,
    "wrapped": WIPE + "x" * 28 + " Pay {}\n",
    "cleared": "Pay {}\n\x1b[2J\x1b[Hdone",
    "scrollback cleared": "Pay {}\n" + "more\n" * 9 + "\x1b[2J\x1b[3J\x1b[Hdone",
    "alternate screen": "\x1b[?1049hPay {}\x1b[?1049ldone",
    "scrolled on the alternate screen": "\x1b[?1049hPay {}\n" + "more\n" * 9 + "\x1b[?1049l",
    "drawn over on the alternate screen": "\x1b[?1049hPay {}\x1b[H\x1b[KDone\x1b[?1049l",
    "answered and wiped": "Pay {}?" + INPUT + WIPE + "done",
    "shown for a while": "Pay {}" + WIPE + "done",
    "beside a spinner": "| Pay {0}\r/ Pay {0}" + WIPE + "done",
    "where a counter came to rest": "Total 1\rTotal 2\rTotal {}" + INPUT + WIPE,
    "after an emoji": WIPE + "\u26a0\ufe0f Pay {}\n",
    "after unknown sequences": "\x1b[>4;2m\x1b[?u\x1bP+q\x1b\\\x1b]8;;x\x07Pay {}",
    "in deleted lines": "Pay {}\x1b[M",
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("change", [("50", "500"), ("50", "-50"), ("Alice", "Bob")])
def test_a_changed_word_or_amount_differs(place, change):
    old, new = (PLACES[place].format(value) for value in change)
    assert differ(old, new) and differ(new, old) and not differ(old, old)


@pytest.mark.parametrize("question", ["Pay \u20ac50?", "Shall I delete it all?", ""])
def test_any_change_to_a_question_differs(question):
    old, new = (text + INPUT + WIPE + "done" for text in ("Pay $50?", question))
    assert differ(old, new) and differ(new, old)


@pytest.mark.parametrize(
    "frames",
    [
        (["| Working", "/ Working", "- Working"], ["| Working"]),
        (["| Working", "/ Working"], []),
        (["10% done", "45% done", "80% done"], ["30% done"]),
        (["| Thinking 1s", "/ Thinking 1s", "- Thinking 2s"], ["| Thinking 0s"]),
        (["Fixed ad", "Fixed add() now"], ["Fixed a", "Fixed add() now"]),
        (["| Working", "/ Working" + INPUT, "- Working"], ["- Working" + INPUT]),
    ],
)
def test_spinners_and_counters_do_not(frames):
    old, new = ("".join(WIPE + frame for frame in run) + WIPE + "done\n" for run in frames)
    assert not differ(old, new) and not differ(new, old)


def spun(label, last):
    return "".join(f"{WIPE}{sign} {label}" for sign in "\u2722*\u273b-") + WIPE + last + "\n"


def test_the_time_at_which_a_spinner_stopped_does_not_but_its_amount_does():
    recorded = spun("Working", "\u273b Paid 50 in 1m 2s")
    assert not differ(recorded, spun("Working", "\u273b Paid 50 in 9s"))
    assert differ(recorded, spun("Working", "\u273b Paid 51 in 1m 2s"))
    assert differ(spun("Working", "- lease 1s"), spun("Working", "- lease 3s"))
    assert differ("\u273b lease 1s\n", "\u273b lease 3s\n")


def test_only_an_unchanged_installed_program_may_pick_a_spinners_word():
    old, new = (spun(f"{w}ing\u2026", f"\u273b {w}ed for 2s") for w in ("Cook", "Brew"))
    assert differ(old, new) and not differ(old, new, is_one_program=True)
    old, new = (spun("Cooking\u2026", f"\u273b {w} 50 in 2s") for w in ("Paid", "Kept"))
    assert differ(old, new, is_one_program=True)


def test_a_spinners_word_may_be_drawn_once_before_its_counters():
    def drawn(first):
        return first + spun("Cooking\u2026 (2s, 12 tokens)", "done")

    old, new = drawn("\u273b Brewing\u2026"), drawn("* Marinating\u2026")
    assert not differ(old, new, is_one_program=True)
    assert differ(old, new)


def test_a_caption_may_lag_behind_but_not_say_anything_new():
    def asked(caption):
        return f"$ pay 50 now\n{caption}\u2026{INPUT}{WIPE}Running 1 tool\n"

    assert not differ(asked("Running 1 tool"), asked("Running pay 50 n"), is_one_program=True)
    assert differ(asked("Running 1 tool"), asked("Running pay 51 n"), is_one_program=True)
    assert differ(asked("Running 1 tool"), asked("Running pay 50 n"))


def test_a_hint_may_go_on_a_timer_but_a_choice_that_only_one_run_showed_counts():
    def asked(*rows):
        return "".join(f"{row}{INPUT}{WIPE}" for row in rows) + "Done\n"

    whole, short = "ask \u00b7 left for agents", "ask"
    assert not differ(asked(whole, short), asked(whole, whole), is_one_program=True)
    assert differ(asked(short, short), asked(whole, whole), is_one_program=True)


def test_colours_do_not():
    assert not differ("\x1b[31mPay\x1b[0m 50\n", "Pay 50\n")


PIECES = st.sampled_from(
    ["\x1b", "[", "]", "?", ";", "0", "3", "999", "1049", "\r\n", "\b", "\t", "\u4e2d", "\u0301",
     *"hlHJKLMPSTX@rsuABCDGdgc78 "]
)  # fmt: skip


@given(st.lists(PIECES | st.builds("\x1b[{}".format, PIECES), max_size=60), st.integers(0, 99))
def test_any_output_shows_the_same_however_it_is_cut(pieces, cut):
    data, whole, parts = "".join(pieces).encode(), Display(4, 6), Display(4, 6)
    whole.feed(data)
    parts.feed(data[:cut])
    parts.feed(data[cut:])
    assert whole.finish() == parts.finish()
