"""Brings saved baselines into the store when a command needs them. Without any, it imports little."""

from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER
from replay_runner.trace import lineage
from replay_runner.trace.store import Store


def id_of(root: Path, store: Store, name: str) -> str:
    """Returns the id of the trace that `replays/` holds under a name or at a path, or else the name."""
    path = Path(name)
    is_path = path.suffix == ".yaml" and path.parent.resolve() == (root / SAVED_FOLDER).resolve()
    stem = path.stem if is_path else name
    if not (Store.is_valid_id(stem) and (root / SAVED_FOLDER / f"{stem}.yaml").is_file()):
        return name
    from replay_runner.formats.saved.folder import SavedFolder

    with lineage.changing(store) as marks:
        return SavedFolder(root, store, marks).load(stem) or name


def load_all(root: Path, store: Store) -> list[InputError]:
    """Makes the store agree with `replays/`. Returns the problems of files that cannot be read."""
    if not (any((root / SAVED_FOLDER).glob("*.yaml")) or lineage.marks_of(store).saved):
        return []
    from replay_runner.formats.saved.folder import SavedFolder

    with lineage.changing(store) as marks:
        return SavedFolder(root, store, marks).load_all()
