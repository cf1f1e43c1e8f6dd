"""Ships parcels. It keeps a status file up to date, and has a label on disk while each is booked."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from client import shop

PARCELS = {"A-17": 3, "B-42": 12}
HEAVY = 10


def save(stage: str, parcel: str) -> None:
    status = {"stage": stage, "parcel": parcel, "at": datetime.now(UTC).isoformat(), "tries": 1}
    Path("status.new").write_text(json.dumps(status))
    os.replace("status.new", "status.json")


for parcel, weight in PARCELS.items():
    save("booking", parcel)
    carrier = "freight" if weight > HEAVY else "post"
    label = Path("label.txt")
    label.write_text(f"{parcel} by {carrier}, dock 4\n")
    shop("POST", "/bookings", {"parcel": parcel})
    label.unlink()
    save("billing", parcel)
    shop("POST", "/invoices", {"parcel": parcel, "cents": 450})
save("done", "")
print("Shipped", len(PARCELS))
