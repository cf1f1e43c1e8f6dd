from replay_runner.base.config import RedactSettings
from replay_runner.trace.events import Fact
from replay_runner.trace.redaction.entries import clean_entry
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.streams import Cue


def test_typed_keys_lose_a_secret_that_is_recognised_later():
    redactor, key = Redactor(b"salt", RedactSettings()), "q7Lm2Xv9Rt4Kp8Zs1Wd6"
    fact = Fact(name="cue", value=Cue(typed=f"{key}\n").text())
    redactor.learn(key.encode(), "SHOP_KEY")
    assert Cue.parse(clean_entry(redactor, fact).value).typed == "REPLAY_SECRET_SHOP_KEY\n"
