"""Takes a person's data out of a whole store. Whatever may still hold it is named."""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from replay_runner.audit import custody, file_erasure, journal, retention, signatures, trace_erasure
from replay_runner.audit.mask import SHORTEST, Doubt, Mask
from replay_runner.base.errors import InputError
from replay_runner.base.folders import remove
from replay_runner.trace import chain, trials
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.personal import Pseudonyms
from replay_runner.trace.redaction.vault import Vault
from replay_runner.trace.seed_and_salt import salt_of
from replay_runner.trace.store import Store

_UNREADABLE = (
    "it holds an archive that is encrypted, damaged, too large or of a kind that cannot be searched. "
    "If that may hold a value, delete {}."
)


@dataclass(frozen=True)
class Request:
    values: Sequence[str]
    actor: str
    reason: str
    key: Ed25519PrivateKey | None = None
    dry_run: bool = False


@dataclass
class Outcome:
    erased: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """Each trace that may still hold a value, with the cause and the remedy."""
    being_written: list[str] = field(default_factory=list)
    within_words: list[str] = field(default_factory=list)


def _check(values: Sequence[str]) -> None:
    if not values:
        raise InputError("nothing to erase. Give the values, or `-` and one value a line on stdin.")
    for number, value in enumerate(values, 1):
        if len(os.fsencode(value)) < SHORTEST or not any(map(str.isalnum, value)):
            raise InputError(
                f"value {number} would be found in unrelated text. "
                f"Give at least {SHORTEST} characters, with a letter or a digit."
            )


def _pseudonyms(store: Store, values: Sequence[str]) -> Iterator[str]:
    """Yields the values' pseudonyms. With a trace's salt, a pseudonym leads back to the person."""
    salts = set()
    for name in store.ids():
        try:
            trace = store.open(name)
        except InputError:
            continue  # it is named when its turn comes
        if trace.run.redaction.get("personal") and trace.run.secret_salt.size:
            salts.add(salt_of(trace).value)
    for salt in salts - {b""}:
        yield from _pseudonyms_under(salt, values)


def _pseudonyms_under(salt: bytes, values: Sequence[str]) -> list[str]:
    vault = Vault(salt, {})
    Pseudonyms(vault, salt, ("email", "phone", "card")).scan(os.fsencode("\n".join(values)))
    found = (vault.replacements.get(os.fsencode(value)) for value in values)
    return list(map(os.fsdecode, filter(None, found)))


def _rewrite(store: Store, trace: Trace, search: trace_erasure.Search, request: Request) -> bool:
    """Rewrites a trace, and returns whether it did. The new folder is verified before the swap."""
    folder, reason = custody.scratch(store, trace.id), search.mask.text(request.reason)
    actor = search.mask.text(request.actor)
    link = trace_erasure.rewrite(trace, search, folder, actor=actor, reason=reason, now=time.time())
    if link is None:
        return False
    if signatures.is_signed(folder) and request.key:
        signatures.add(folder, signatures.ERASURE, link, request.key)
    Trace(folder).verify()
    custody.swap_in(store, trace.id)
    return True


def _drop_leftovers(trace: Trace) -> None:
    """Removes what a killed writer left: bytes that no entry names and no search can read."""
    trace.objects.keep_only(trace.snapshot)
    for partial in trace.folder.glob("*.new"):
        partial.unlink()


def _erase_trace(
    store: Store, name: str, search: trace_erasure.Search, request: Request, outcome: Outcome
) -> str:
    """Returns why a value may be left in it, or ""."""
    folder = store.folder(name)
    is_live, is_held = custody.is_being_written(folder), retention.is_held(store, name)
    if is_live:
        outcome.being_written.append(name)
        if not ((path := folder / chain.CHAIN_FILE).exists() and path.stat().st_size):
            return ""
    trace = Trace(folder)
    if not is_live:
        trace.verify()
    if search.in_trace(trace) or (is_live and trace.run.parent in outcome.erased):
        if is_live:
            return "it is being written. Erase again when its run has ended."
        if is_held:
            return f"it is held. Release it with `replay hold {name} --release`."
        if signatures.is_signed(folder) and not request.key:
            return "it is signed, so its erasure must be too. Give a private key with --key."
        if request.dry_run or _rewrite(store, trace, search, request):
            outcome.erased.append(name)
        if not request.dry_run and search.in_trace(Trace(folder)):
            return "a value is in an earlier erasure's reason or actor. Delete the trace's folder."
    elif not (trace.sealed or is_live or is_held or request.dry_run):
        _drop_leftovers(trace)
    if search.mask.text(name) != name:
        return "a value is in its id, which cannot change. Delete the trace's folder."
    has_pseudonyms = trace.run.redaction.get("personal") and trace.run.secret_salt.size
    if has_pseudonyms and not salt_of(trace).value and _pseudonyms_under(b"any", request.values):
        return (
            "its pseudonyms cannot be worked out without its key, so a value's may be left. Erase "
            "again with REPLAY_KEY set to the recording's key, or delete the trace's folder."
        )
    if Doubt.SEALED in search.mask.doubts:
        return (
            "it holds sealed git objects, which could not be searched. Erase again with git on "
            "PATH and REPLAY_KEY set to the recording's key, or delete the trace's folder."
        )
    return (
        _UNREADABLE.format("the trace's folder") if Doubt.UNREADABLE in search.mask.doubts else ""
    )


def _erase_traces(store: Store, mask: Mask, request: Request, outcome: Outcome) -> None:
    search = trace_erasure.Search(mask)
    # Live traces last, so that a running replay of an erased recording is known as one.
    for name in sorted(store.ids(), key=lambda name: custody.is_being_written(store.folder(name))):
        mask.doubts.clear()
        try:
            if obstacle := _erase_trace(store, name, search, request, outcome):
                outcome.left[name] = obstacle
        except InputError as error:
            if store.folder(name).exists():  # or else a gateway that samples has discarded it
                outcome.left[name] = f"it cannot be searched: {error}"
        if Doubt.WITHIN_WORDS in mask.doubts:
            outcome.within_words.append(name)


def _erase_files(store: Store, mask: Mask, request: Request, outcome: Outcome) -> None:
    for path in file_erasure.other_files(store):
        name = str(path.relative_to(store.root))
        mask.doubts.clear()
        if (data := file_erasure.without(store, path, mask, outcome.erased)) is not None:
            outcome.files.append(name)
            if not request.dry_run:
                mode = stat.S_IMODE(path.stat().st_mode)
                custody.replace_file(path, data)
                path.chmod(mode)
        if Doubt.UNREADABLE in mask.doubts:
            outcome.left[name] = _UNREADABLE.format("the file")


def _copies_in_use(store: Store) -> Iterator[tuple[str, str]]:
    for unfinished in store.root.glob(".import-*"):
        remedy = "Wait for it, or delete this folder."
        yield unfinished.name, f"an import is running, or was killed. {remedy}"
    for search in trials.searches(store):
        cause = "a bisect or minimize is running, and has copies"
        yield str(search.relative_to(store.root)), f"{cause}. Erase again when it has ended."


def erase(store: Store, request: Request) -> Outcome:
    _check(request.values)
    if not store.root.is_dir():
        raise InputError(
            f"there is no store at {store.root}. Change to the project, or set REPLAY_STORE."
        )
    outcome = Outcome()
    with custody.exclusive(store):
        mask = Mask([*request.values, *_pseudonyms(store, request.values)])
        try:
            _erase_traces(store, mask, request, outcome)
            _erase_files(store, mask, request, outcome)
            outcome.left.update(_copies_in_use(store))
        finally:
            if not request.dry_run:
                custody.drop_unused_objects(store)
                custody.drop_caches(store)
                remove(
                    store.root / "sweeps/passes"
                )  # a cache, which names the paths that runs tried
                journal.note(
                    store, "erase", mask.text(request.actor), mask.text(request.reason),
                    traces=mask.json(outcome.erased), files=mask.json(outcome.files),
                    left=mask.json(list(outcome.left)),
                )  # fmt: skip
    return outcome
