"""A held trace is neither removed nor erased. Who held it, and why, is in the journal."""

import os

from replay_runner.audit import custody, journal
from replay_runner.base.errors import InputError
from replay_runner.trace.store import Store

FILE = "hold"


def is_held(store: Store, trace_id: str) -> bool:
    return os.path.lexists(store.folder(trace_id) / FILE)


def set_hold(store: Store, names: list[str], actor: str, reason: str, *, held: bool) -> list[str]:
    with custody.exclusive(store):
        ids = list(dict.fromkeys(map(store.resolve, names)))
        if not held and (free := [name for name in ids if not is_held(store, name)]):
            raise InputError(f"trace {free[0]} is not held. `replay hold` lists those that are.")
        journal.note(store, "hold" if held else "release", actor, reason, traces=ids)
        for trace_id in ids:
            if held:
                custody.replace_file(store.folder(trace_id) / FILE, b"")
            else:
                (store.folder(trace_id) / FILE).unlink()
    return ids
