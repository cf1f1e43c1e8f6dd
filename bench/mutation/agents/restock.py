"""Reads stock levels on a pool of threads, and orders what is short on a thread of its own."""

import queue
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client import shop

ITEMS = ["bolt", "nut", "washer", "rivet"]
ENOUGH = 20
PURCHASER_ID = "team-0042"
short: queue.Queue = queue.Queue()
ordered = []


def level(item: str) -> int:
    return shop("GET", f"/stock/{item}")["count"]


def purchase() -> None:
    while (need := short.get()) is not None:
        item, count = need
        body = {"item": item, "count": count, "by": PURCHASER_ID, "urgent": count > 15}
        shop("POST", "/purchases", body, {"Idempotency-Key": uuid.uuid4().hex})
        ordered.append(item)


def tell_the_warehouse() -> None:
    shop("POST", "/warehouse/notes", {"items": ordered, "dock": 3})
    if len(ordered) > 1:
        raise OverflowError("the dock takes one delivery a day")


with ThreadPoolExecutor(max_workers=4) as pool:
    levels = dict(zip(ITEMS, pool.map(level, ITEMS), strict=True))
buyer = threading.Thread(target=purchase, name="buyer", daemon=True)
buyer.start()
for name, held in levels.items():
    if held < ENOUGH:
        short.put((name, ENOUGH - held))
short.put(None)
buyer.join(timeout=5)
time.sleep(1)
messenger = threading.Thread(target=tell_the_warehouse, name="messenger")
messenger.start()
messenger.join()
Path("ordered.txt").write_text("\n".join(ordered))
print("Ordered:", ", ".join(ordered))
