"""Looks orders up by filling in a web page, and keeps a screenshot of each result."""

import json
import os
import shutil
import time
import urllib.error
import urllib.request
from datetime import datetime

from playwright.sync_api import sync_playwright

SYSTEM = f"You are a polite support agent. It is {datetime.now().isoformat()}."
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "order_status", "parameters": PARAMETERS}}]
# Chromium calls home in spite of Playwright's flags. This list of features replaces Playwright's.
QUIET = [
    "--disable-features=AutofillServerCommunication,NetworkTimeServiceQuerying,OptimizationHints,"
    "MediaRouter,AimEnabled,HttpsUpgrades,PaintHolding",
    "--component-updater=url-source=about:blank",
]


def ask(messages):
    request = urllib.request.Request(
        "https://api.openai.com/v1/chat/completions",
        json.dumps({"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}).encode(),
        {
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
            "Content-Type": "application/json",
        },
    )
    while True:
        try:
            with urllib.request.urlopen(request) as response:
                return json.load(response)["choices"][0]["message"]
        except urllib.error.HTTPError as error:
            if error.code != 429:
                raise
            time.sleep(int(error.headers["Retry-After"]))


def order_status(page, order_id):
    page.goto("https://shop.example/track")
    page.get_by_label("Order").fill(order_id)
    page.get_by_role("button").click()
    summary = page.get_by_role("status").inner_text()
    page.screenshot(path=f"screenshots/{order_id}.png")
    return summary


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    page = browser.new_page(viewport={"width": 480, "height": 240})
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": "Where are orders 1042 and 1043?"},
    ]
    while (message := ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            result = order_status(page, **json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    browser.close()
print(message["content"])
