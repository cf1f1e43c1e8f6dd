"""Sorts tickets, logs JSON with durations on both streams, and fails on the ticket that is gone."""

import json
import logging
import sys
import time
import urllib.error
from datetime import UTC, datetime

from client import ask, shop

TICKETS = [7, 8, 404]
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
log = logging.getLogger("triage")


def event(name: str, started: float, **fields: object) -> str:
    duration = round((time.perf_counter() - started) * 1000, 2)
    at = datetime.now(UTC).isoformat()
    return json.dumps({"time": at, "event": name, "duration_ms": duration, **fields})


def triage(number: int) -> None:
    started = time.perf_counter()
    ticket = shop("GET", f"/tickets/{number}")
    print(event("fetched", started, ticket=number, cached=False), file=sys.stderr)
    started = time.perf_counter()
    is_urgent = ask(f"Is this urgent? {ticket['text']}", max_tokens=5) == "yes"
    print(event("judged", started, ticket=number, urgent=is_urgent))
    if ticket["age_days"] >= 30:
        log.error("ticket %s is overdue", number)
    shop("PATCH", f"/tickets/{number}", {"priority": 1 if is_urgent else 3})
    log.info("ticket %s is sorted", number)


failed = []
for each in TICKETS:
    try:
        triage(each)
    except urllib.error.HTTPError:
        log.exception("could not sort ticket %s", each)
        failed.append(each)
log.warning("%s tickets are left", len(failed))
if failed:
    raise LookupError(f"tickets that are gone: {failed}")
