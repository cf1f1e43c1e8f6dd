"""The store's log of who erased, removed, held or released what, and why."""

import getpass
import json
import os
import time

from replay_runner.trace.pack import write_all
from replay_runner.trace.store import Store
from replay_runner.views.documents import utc

FILE = "audit.jsonl"


def user() -> str:
    try:
        return getpass.getuser()
    except OSError:
        return f"uid {os.getuid()}"


def note(store: Store, action: str, actor: str, reason: str, **details: object) -> None:
    """Appends a row to the journal. Its `user` is the real account, whatever `actor` claims."""
    row = {"time": utc(time.time()), "action": action, "actor": actor, "user": user(),
           "reason": reason, **details}  # fmt: skip
    descriptor = os.open(store.root / FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        write_all(descriptor, json.dumps(row).encode() + b"\n")
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
