import random

from replay_runner.trace.redaction import dotenv
from tests.support.fuzz import SCALE, mangled

SAMPLE = b"""\xef\xbb\xbfexport A="one\\ntwo"\n# B='three'\r\nC = four # note\nD: `five\nsix`\n"""


def test_no_damage_above_a_line_hides_its_value():
    chance = random.Random(1)
    for _ in range(2000 * SCALE):
        line = chance.choice([b"KEY=hunter2", b'KEY="hunter2"', b"KEY='hunter2'", b"KEY=`hunter2`"])
        data = mangled(SAMPLE, chance) + b"\n" + line + b"\n" + chance.choice([b"", SAMPLE[3:]])
        assert ("KEY", b"hunter2") in [found[:2] for found in dotenv.assignments(data)], data
