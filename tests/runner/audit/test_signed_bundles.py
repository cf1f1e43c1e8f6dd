import pytest

from replay_mocks.exchange import Body
from replay_runner.audit import keys, signatures
from replay_runner.formats.importing.bundle import packing, unpacking
from replay_runner.trace.store import Store
from tests.support.stored import write_trace


@pytest.mark.parametrize(
    ("with_seed", "new_id", "stays_signed"),
    [(True, None, True), (False, None, False), (True, "b", False)],
)
def test_a_signature_travels_only_with_the_chain_that_it_covers(
    tmp_path, with_seed, new_id, stays_signed
):
    here, signer = Store(tmp_path / "here"), keys.generate(tmp_path / "key")
    write_trace(here, seed=Body(b"s" * 32))
    signatures.sign(here.open("run"), keys.load_private(tmp_path / "key"))
    notes = " ".join(packing.write(here.open("run"), tmp_path / "bundle", with_seed=with_seed))
    assert ("signatures are left out" in notes) != with_seed
    with (tmp_path / "bundle").open("rb") as file:
        arrived, notes = unpacking.unpack(file, Store(tmp_path / "there"), new_id)
    assert ("signatures are dropped" in " ".join(notes)) == bool(new_id)
    assert signatures.signers(arrived) == [signer] * stays_signed
