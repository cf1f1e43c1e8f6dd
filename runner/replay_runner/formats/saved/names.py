"""Says which trace a name means, and loads saved baselines. Without any, it imports little."""

from functools import cached_property
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER
from replay_runner.trace import lineage
from replay_runner.trace.store import Store


class Names:
    """Resolves the names of one command."""

    def __init__(self, root: Path, store: Store) -> None:
        self._root, self.store = root, store

    def id_of(self, name: str) -> str:
        """Returns the id of the baseline that has this name now, or else the name.

        A saved name, or its file's path, means what `replays/` holds. Any other passes to its successor.
        """
        return self.saved_as(name) or self.successor_of(name) or name

    def saved_as(self, name: str) -> str:
        """Returns the id of what `replays/` holds under this name or at this path, or ""."""
        path, folder = Path(name), self._root / SAVED_FOLDER
        is_path = path.suffix == ".yaml" and path.parent.resolve() == folder.resolve()
        stem = path.stem if is_path else name
        if not (Store.is_valid_id(stem) and (folder / f"{stem}.yaml").is_file()):
            return ""
        from replay_runner.formats.saved.folder import SavedFolder

        with lineage.changing(self.store) as marks:
            return SavedFolder(self._root, self.store, marks).load(stem)

    @cached_property
    def _lineage(self) -> lineage.Lineage:
        return lineage.Lineage.of(self.store)

    def successor_of(self, name: str) -> str:
        """Returns the id of the baseline that has taken this name from an earlier trace, or ""."""
        # Most names have none, and that shows without reading the store's index.
        may_have_one = Store.is_valid_id(name) and lineage.numbers_taken(self.store, name)
        return self._lineage.successor_named(name) if may_have_one else ""


def load_all(root: Path, store: Store) -> list[InputError]:
    """Makes the store agree with `replays/`. Returns the problems of files that cannot be read."""
    if not (any((root / SAVED_FOLDER).glob("*.yaml")) or lineage.marks_of(store).saved):
        return []
    from replay_runner.formats.saved.folder import SavedFolder

    with lineage.changing(store) as marks:
        return SavedFolder(root, store, marks).load_all()
