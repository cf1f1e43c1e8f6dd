import json
import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from replay_mocks.exchange import Body
from replay_runner.audit import keys, reports
from replay_runner.audit.erase import Request, erase
from replay_runner.audit.keys import SignatureError
from replay_runner.audit.signatures import sign, signers
from replay_runner.base.errors import InputError
from replay_runner.trace import chain
from replay_runner.trace.events import Exit, Stream
from tests.support.stored import exchange, write_trace


def public(*given):
    return [key.public_key().public_bytes_raw() for key in given]


def checked(store, *trusted):
    trace = store.open("run")
    trace.verify()
    return signers(trace, public(*trusted))


def rechain(store, order):
    """A chain that is sound in itself, from the trace's own entries."""
    trace = store.open("run")
    links = [chain.anchor((trace.folder / "header.json").read_bytes())]
    for number in order:
        links.append(links[-1].followed_by(trace.links[number].kind, trace.links[number].blob))
    (trace.folder / "events.jsonl").write_bytes(b"".join(link.line() for link in links[1:]))
    (trace.folder / "seal.json").write_bytes(links[-1].seal())
    store.open("run").verify()


@pytest.fixture
def signed(store, key):
    folder = write_trace(store).folder
    assert sign(store.open("run"), key)
    return folder / "signatures.jsonl"


def test_only_a_key_that_was_given_counts(store, signed, key, other_key):
    assert checked(store, key) == checked(store) == [keys.fingerprint(*public(key))]
    assert not sign(store.open("run"), key)
    with pytest.raises(SignatureError, match="only by another key"):
        checked(store, other_key)
    sign(store.open("run"), other_key)
    assert len(checked(store, key, other_key)) == 2


@pytest.mark.parametrize("order", [(0, 1, 3, 4), (0, 2, 1, 3, 4), (0, 1, 2), (0, 1, 2, 3, 4, 1)])
def test_a_rewritten_chain_fails_however_it_is_signed_again(store, signed, key, other_key, order):
    rechain(store, order)
    with pytest.raises(SignatureError, match=r"rewritten or cut|added after"):
        checked(store, key)
    with pytest.raises(InputError, match="fails its earlier signature"):
        sign(store.open("run"), key)
    signed.unlink()
    with pytest.raises(SignatureError, match="not signed"):
        checked(store, key)
    sign(store.open("run"), other_key)
    with pytest.raises(SignatureError, match="another key"):
        checked(store, key)


def test_a_signed_trace_cannot_pass_for_one_that_crashed(store, signed, key):
    signed.with_name("seal.json").write_bytes(chain.UNSEALED)
    with pytest.raises(SignatureError, match="marked as open"):
        checked(store, key)
    with pytest.raises(InputError, match="never closed"):
        sign(store.open("run"), key)


def test_no_changed_byte_of_a_signature_changes_what_it_says(store, signed, key):
    whole, trace = signed.read_bytes(), store.open("run")
    for place in range(len(whole)):
        signed.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        with pytest.raises(SignatureError):
            signers(trace, public(key))


def test_an_erasure_needs_a_trusted_signature_of_its_own(store, signed, key, other_key):
    assert "Give a private key" in erase(store, Request(["first"], "dpo", "asked")).left["run"]
    erase(store, Request(["first"], "dpo", "asked", other_key))
    assert checked(store, key, other_key) == [keys.fingerprint(*public(key))]
    with pytest.raises(SignatureError, match="erasure at entry 6 is not signed"):
        checked(store, key)
    erase(store, Request(["second"], "dpo", "asked", key))
    with pytest.raises(SignatureError, match="erasure at entry 6 is not signed"):
        checked(store, key)


def test_erasing_from_a_forged_trace_does_not_vouch_for_it(store, signed, key, other_key):
    rechain(store, (0, 1, 3, 4))
    signed.unlink()
    sign(store.open("run"), other_key)
    assert erase(store, Request(["first"], "dpo", "asked", key)).erased == ["run"]
    with pytest.raises(SignatureError, match="another key"):
        checked(store, key)


@pytest.fixture
def report(store, signed, key):
    events = [
        exchange(1, b"other"),
        Stream(kind="stdout", step=2, body=Body(b"no")),
        Exit(step=3, status=0),
    ]
    write_trace(store, "again", events, role="replay", parent="run", image_digest="sha256:1")
    sign(store.open("again"), key)
    return reports.signed_report(store.open("run"), store.open("again"), key)


@pytest.mark.parametrize(
    "path", ["verdict", "trace.head", "replay.id", "code.digest", "image.digest", "sandbox.network",
             "sandbox.limits", "match", "report.divergences"],
)  # fmt: skip
def test_a_report_binds(store, key, report, path):
    said = reports.check(json.dumps(report).encode(), store, public(key)).statement
    assert (said["verdict"], said["image"]["digest"]) == ("diverged", "sha256:1")
    *parents, name = path.split(".")
    table = report["statement"][parents[0]] if parents else report["statement"]
    assert name in table
    table[name] = "identical"
    with pytest.raises(SignatureError, match="does not fit"):
        reports.check(json.dumps(report).encode(), store, public(key))


def test_a_report_may_hold_nothing_that_is_not_signed(store, key, report):
    text = json.dumps(report)
    repeated = text.replace('{"type"', '{"verdict": "identical", "type"', 1)
    for forged in (repeated, json.dumps(report | {"verdict": "identical"}), "[]", ""):
        with pytest.raises(SignatureError, match="cannot be read"):
            reports.check(forged.encode(), store, public(key))


def test_a_report_is_held_against_the_traces_in_the_store(store, key, other_key, report, signed):
    text = json.dumps(report).encode()
    with pytest.raises(SignatureError, match="another key"):
        reports.check(text, store, public(other_key))
    with pytest.raises(SignatureError, match="not a report"):
        reports.check(signed.read_bytes(), store, public(key))
    shutil.rmtree(signed.parent)
    assert reports.check(text, store, public(key)).absent == ["run"]
    write_trace(store)
    sign(store.open("run"), key)
    with pytest.raises(SignatureError, match="not the trace that the report was made from"):
        reports.check(text, store, public(key))


def test_a_report_is_never_made_against_a_trace_that_only_begins_with_the_same_id(store):
    write_trace(store, "run.2")
    write_trace(store, "again", role="replay", parent="run")
    with pytest.raises(InputError, match="run, which is no longer in the store"):
        reports.recording_of(store.open("again"), store)
    write_trace(store, "run")
    assert reports.recording_of(store.open("again"), store).id == "run"


def test_key_files(tmp_path, key):
    path, pem, plain = tmp_path / "key", serialization.Encoding.PEM, serialization.NoEncryption()
    made = keys.generate(path)
    assert keys.fingerprint(keys.load_public(tmp_path / "key.pub")) == made
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InputError, match="never overwritten"):
        keys.generate(path)
    path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.OpenSSH, plain))
    assert public(keys.load_private(path)) == public(key)
    pkcs8 = serialization.PrivateFormat.PKCS8
    for data, cause in [
        ((tmp_path / "key.pub").read_bytes(), "is a public key"),
        (key.private_bytes(pem, pkcs8, serialization.BestAvailableEncryption(b"pw")), "passphrase"),
        (
            ec.generate_private_key(ec.SECP256R1()).private_bytes(pem, pkcs8, plain),
            "not an Ed25519",
        ),
        (b"", "not a PEM or OpenSSH key"),
    ]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            keys.load_private(path)
