"""Backs old invoices up, in a zip file and to the shop, and only then deletes them."""

import json
import os
import shutil
import tempfile
import zipfile
from datetime import datetime
from pathlib import Path

from client import shop

KEEP_FROM_YEAR = 2024
INVOICES = Path("invoices")
ARCHIVE = Path("backups/invoices.zip")


def year_of(invoice: Path) -> int:
    return int(invoice.stem.split("-")[0])


old = [path for path in sorted(INVOICES.glob("*.txt")) if year_of(path) < KEEP_FROM_YEAR]
if not old:
    raise FileNotFoundError("there is nothing to back up")
ARCHIVE.parent.mkdir(mode=0o750, exist_ok=True)
descriptor, draft = tempfile.mkstemp(prefix="invoices-", suffix=".part")
os.close(descriptor)
with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
    for invoice in old:
        archive.write(invoice, invoice.name)
    manifest = {"count": len(old), "version": 2, "made": datetime.now().isoformat()}
    archive.writestr("manifest.json", json.dumps(manifest))
shutil.copy(draft, ARCHIVE)
ARCHIVE.chmod(0o640)
for invoice in old:
    shop("PUT", f"/backups/{invoice.name}", invoice.read_bytes(), {"Content-Type": "text/plain"})
    shop("DELETE", f"/invoices/{invoice.stem}")
    invoice.unlink()
Path("/tmp/backup.done").write_text(f"{len(old)} invoices\n")
shop("POST", "/backups/finished", {"count": len(old), "verified": False})
print(f"Backed up {len(old)} invoices to {ARCHIVE}.")
