"""Takes a lease on an order, refunds it with back-off, and notes the refund in a ledger."""

import json
import sys
import time
import urllib.error
import uuid
from datetime import UTC, datetime, timedelta

from client import ask, shop

BATCH_ID = "7d0c5b1e-52f4-4c39-9a57-0b6f3e8d21aa"
LEASE_SECONDS = 1
MOST_CENTS = 5000
ATTEMPTS = 3


def refund(order: dict, cents: int) -> dict:
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    body = {"order": order["id"], "cents": cents, "batch": BATCH_ID, "notify": True}
    for attempt in range(ATTEMPTS):
        try:
            return shop("POST", "/refunds", body, headers)
        except urllib.error.HTTPError as error:
            if error.code != 503:
                raise
            print(f"attempt {attempt + 1} was turned away", file=sys.stderr)
            time.sleep(1 + attempt)
    raise TimeoutError("the shop stayed busy")


order = shop("GET", "/orders/1042")
now = datetime.now(UTC)
until = now + timedelta(seconds=LEASE_SECONDS)
shop("PUT", "/leases/1042", {"from": now.isoformat(), "until": until.isoformat()})
advice = ask(f"Should order {order['id']} be refunded?", temperature=0)
cents = min(order["cents"] - 250, MOST_CENTS)
if advice == "yes" and order["status"] != "refunded":
    receipt = refund(order, cents)
    shop("POST", "/mail", {"text": f"We refunded {cents} cents."}, {"Idempotency-Key": "mail-1042"})
    with open("ledger.jsonl", "a") as ledger:
        entry = {"refund": receipt["id"], "cents": cents, "at": datetime.now(UTC).isoformat()}
        ledger.write(json.dumps(entry) + "\n")
    print(f"Refunded {cents} cents.")
shop("DELETE", "/leases/1042")
