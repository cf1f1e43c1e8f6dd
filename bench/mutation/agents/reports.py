"""Replaces a stored report, with settings from variables and .env, and commands that do the work."""

import os
import subprocess
import sys
from pathlib import Path

from client import ask, shop

settings = dict(line.split("=", 1) for line in Path(".env").read_text().splitlines())
model = os.environ.get("MODEL", "gpt-4o-mini")
rows = int(os.environ.get("REPORT_ROWS", "5"))
is_dry_run = settings.get("DRY_RUN") == "true"


def run(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


ranked = run("sort", "-t,", "-k2", "-nr", "sales.csv").splitlines()[:rows]
if len(ranked) < 2:
    raise ValueError("there are too few sales to report")
verdict = ask(f"Is this a good month for {settings['TEAM']}? {ranked}", model, temperature=0.2)
Path("report.txt").write_text("\n".join([*ranked, verdict]))
run("gzip", "--keep", "report.txt")
run("sh", "-c", 'cp report.txt "$HOME/last-report.txt"')
os.chmod("report.txt", 0o444)
if is_dry_run:
    print("Nothing was sent.")
    sys.exit(2)
headers = {"X-Api-Key": settings["SHOP_API_KEY"]}
shop("DELETE", f"/objects/{settings['S3_KEY']}", None, headers)
shop("POST", "/reports", {"rows": ranked, "keep_days": int(settings["KEEP_DAYS"])}, headers)
print(f"Sent {len(ranked)} rows.")
