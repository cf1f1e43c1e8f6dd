"""Caches prices under HOME, and keeps their history in SQLite and JSON lines."""

import json
import sqlite3
import uuid
from datetime import datetime
from pathlib import Path

from client import shop

CACHE = Path.home() / ".cache/prices"
STATE = Path.home() / ".local/state/prices"
MARKUP_PERCENT = 15
SOURCE_ID = "3f2b8c44-91d7-4e0a-b6c2-5a1de97f0c13"


def price_of(item: str) -> int:
    cached = CACHE / f"{item}.json"
    if cached.exists():
        return json.loads(cached.read_text())["cents"]
    cents = shop("GET", f"/prices/{item}")["cents"]
    cached.write_text(json.dumps({"cents": cents, "max_age": 3600, "stale": False}))
    cached.chmod(0o600)
    return cents


settings = json.loads((Path.home() / ".config/prices.json").read_text())
CACHE.mkdir(parents=True, exist_ok=True)
STATE.mkdir(mode=0o700, parents=True)
run = str(uuid.uuid4())
database = sqlite3.connect("prices.db")
database.execute("CREATE TABLE prices (item, cents, source, seen)")
with open(STATE / "history.jsonl", "a") as history:
    for item in settings["items"]:
        cents = price_of(item) * (100 + MARKUP_PERCENT) // 100
        seen = datetime.now().isoformat()
        database.execute("INSERT INTO prices VALUES (?, ?, ?, ?)", (item, cents, SOURCE_ID, seen))
        line = {"run": run, "item": item, "dear": cents > 500, "schema": 1, "seen": seen}
        print(json.dumps(line), file=history)
database.commit()
database.close()
Path(".cache").mkdir(exist_ok=True)
Path(".cache/last-run.txt").write_text(f"priced {len(settings['items'])} items")
print("Prices are up to date.")
