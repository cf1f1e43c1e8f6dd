"""The tool that the Python agents share."""

import json
import urllib.request
import uuid


def order_status(order_id: str) -> str:
    """Look up where an order is."""
    request = urllib.request.Request(
        "https://shop.example/orders/status",
        json.dumps({"order_id": order_id}).encode(),
        {"Content-Type": "application/json", "Idempotency-Key": str(uuid.uuid4())},
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)["summary"]
