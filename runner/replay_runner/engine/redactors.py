"""Makes the redactor of a new trace, and that of a replay."""

from collections.abc import Hashable

from replay_mocks.exchange import Body
from replay_runner.base.config import RedactSettings
from replay_runner.engine import trust
from replay_runner.trace import sealing, seed_and_salt
from replay_runner.trace.events import FileChange, Http, Stream
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction import dotenv
from replay_runner.trace.redaction.entries import redact_entry
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.known import KnownSecrets
from replay_runner.trace.redaction.project_words import ProjectWords
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.stand_ins import StandIns
from replay_runner.trace.store import Store


def for_new_trace(store: Store, settings: RedactSettings) -> tuple[Redactor, bytes]:
    """Returns a new trace's redactor and its salt."""
    salt = seed_and_salt.salt_of_store(store)
    redactor = Redactor(salt, settings, known=KnownSecrets(store.root, salt))
    redactor.own_key = sealing.key_if_any()
    return redactor, salt


def _store_of(trace: Trace) -> Store:
    return Store(trace.folder.parent.parent)


def salt_for(recording: Trace) -> bytes:
    """Returns the recording's salt, or the store's where the recording's cannot be opened."""
    return seed_and_salt.salt_of(recording).value or seed_and_salt.salt_of_store(
        _store_of(recording)
    )


def sealed_salt_for(recording: Trace) -> Body:
    stored = recording.run.secret_salt
    if sealing.is_sealed(stored.read()) and seed_and_salt.salt_of(recording).value:
        return stored
    return seed_and_salt.sealed(salt_for(recording), "salt")


def _notes(recording: Trace) -> dict[str, str]:
    return dict(fact.value.partition(" ")[::2] for fact in recording.facts("secret"))


def shapes_of(recording: Trace) -> dict[bytes, str]:
    pairs = (fact.value.partition(" ") for fact in recording.facts("shape"))
    return {placeholder.encode(): shape for placeholder, _, shape in pairs}


def for_replay(recording: Trace, today: RedactSettings | None = None) -> Redactor:
    """Returns a redactor set as the recording's was, so that equal values get equal placeholders."""
    settings = RedactSettings.model_validate(recording.run.redaction)
    salt, notes, store = salt_for(recording), _notes(recording), _store_of(recording)
    if recording.format == 1:
        notes = _keeping_what_is_stored(Redactor(salt, settings, notes), recording)
    is_as_recorded = not (recording.format == 1 or recording.run.source)
    if today:  # the working tree may hold secrets that were declared since
        added = {
            "patterns": (*settings.patterns, *today.patterns),
            "names": (*settings.names, *today.names),
        }
        if trust.is_from_bundle(recording):  # it has no say over what is kept of this machine's
            added["keep"] = today.keep
        is_as_recorded &= all({*now} == {*getattr(settings, name)} for name, now in added.items())
        settings = settings.model_copy(update=added)
    known = KnownSecrets(store.root, seed_and_salt.salt_of_store(store))
    redactor, run = Redactor(salt, settings, notes, known), recording.run
    redactor.is_as_recorded = is_as_recorded
    # A baseline that was accepted from one in format 1 is not watched either.
    redactor.follows_format_1 = recording.format == 1 or not (run.watched or run.source)
    redactor.tables = {} if run.evidence else None
    return redactor


def for_recorded_code(recording: Trace) -> Redactor:
    redactor, run = for_replay(recording), recording.run
    redactor.words = ProjectWords(recording.files, [run.workspace, run.environment.get("HOME", "")])
    return redactor


def stand_ins_for(recording: Trace, redactor: Redactor) -> StandIns:
    """Returns a replay's stand-ins. Call it once the redactor knows all that the agent starts with."""
    shapes, vault = shapes_of(recording), redactor.vault
    # One that the recording left as it was must stay so in the replay, or the two would differ.
    redactor.may_recall = lambda secret: (
        vault.was_named_earlier(secret) or vault.unnamed_placeholder(secret) in shapes
    )
    return StandIns(vault, shapes)


def _keeping_what_is_stored(redactor: Redactor, recording: Trace) -> dict[str, str]:
    """Returns notes that keep what format 1, with its fewer rules, left. Else a replay would not match."""
    redactor.vault.keeps_everything = True
    redactor.learn_variables(recording.run.environment.items())
    redactor.learn_command(recording.run.command)
    written = ((change.path, change.body.read()) for change in recording.of_type(FileChange))
    for path, data in (*((item.path, data) for item, data in recording.files()), *written):
        if dotenv.is_dotenv(path):
            redactor.learn_dotenv(data)
        redactor.scan_file(path, data)
    for event in (recording.run, *recording.events):
        redact_entry(redactor, event)
        if isinstance(event, Stream):
            redactor.data(event.body.read())
        elif isinstance(event, Http):
            redact_request(redactor, event.request)
            if event.response:
                redact_response(redactor, event.response, event.response.pieces())
    return redactor.vault.notes


def kind_of_redaction(recording: Trace) -> Hashable:
    """Returns a key that is equal for recordings that are given the same redacted tree."""
    return (
        trust.is_from_bundle(recording),
        recording.id if recording.format == 1 else "",
        salt_for(recording),
        *sorted(recording.run.redaction.items()),
        *_notes(recording).items(),
    )
