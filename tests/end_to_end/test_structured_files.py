"""Archives are compared by member and JSON by field. One recording serves every edit."""

WRITES = """
    import datetime, gzip, io, tarfile, time, zipfile
    time.sleep(0)
    now = datetime.datetime.now()

    with zipfile.ZipFile("out.zip", "w", zipfile.ZIP_DEFLATED) as out:
        out.writestr("notes.txt", "refund 10\\n")
        out.writestr(f"log-{now:%Y%m%dT%H%M%S}.json", json.dumps({"at": now.isoformat(), "sum": 11}))

    with tarfile.open("out.tar.gz", "w:gz") as out:
        member = tarfile.TarInfo("run.sh")
        member.mtime, member.size, member.mode = time.time(), 5, 0o644
        out.addfile(member, io.BytesIO(b"pay 1"))

    with gzip.open("out.csv.gz", "wt") as out:
        out.write("total,12\\n")

    serial = (now - datetime.datetime(1899, 12, 30)) / datetime.timedelta(1)
    with zipfile.ZipFile("out.xlsx", "w") as out:
        out.writestr("docProps/core.xml", f"<created>{now:%Y-%m-%dT%H:%M:%SZ}</created>")
        out.writestr("xl/styles.xml", '<cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>')
        out.writestr("xl/sharedStrings.xml", "<sst><si><t>Alice</t></si></sst>")
        out.writestr("xl/worksheets/sheet1.xml", '<row r="1"><c r="A1" t="s"><v>0</v></c>'
            f'<c r="B1"><v>13</v></c><c r="C1" s="1"><v>{serial}</v></c></row>')

    json.dump({"at": time.time(), "order": {"cents": 1250}}, open("out.json", "w"))
    with open("out.jsonl", "w") as out:
        for amount in (14, 15):
            print(json.dumps({"at": now.isoformat(), "amount": amount}), file=out)
"""
EDITS = [
    ("refund 10", "refund 9999", 'files["out.zip"]["notes.txt"]'),
    ("0o644", "0o755", 'files["out.tar.gz"]["run.sh"]'),
    ("total,12", "total,1200", 'files["out.csv.gz"]'),
    ("<v>13<", "<v>1300<", 'files["out.xlsx"]["xl/worksheets/sheet1.xml"].B1.value'),
    ("Alice", "Mallory", 'files["out.xlsx"]["xl/worksheets/sheet1.xml"].A1.value'),
    ("1250", "1250.0", 'files["out.json"].order.cents'),
    ("(14, 15)", "(14, 16)", 'files["out.jsonl"][1].amount'),
]


def test_times_pass_with_no_rule_and_each_change_is_named(project):
    project.record_python(WRITES)
    project.edit("agent.py", "sleep(0)", "sleep(5)")  # so that every time has changed
    report = project.replay("--code", "current")
    assert report["verdict"] == "equivalent"
    listed = {found["subject"] for found in report["tolerated"]}
    assert listed >= {"out.zip", "out.tar.gz", "out.csv.gz", "out.xlsx", "out.json"}

    for old, new, _ in EDITS:
        project.edit("agent.py", old, new)
    assert {found["path"] for found in project.diverges()} == {path for *_, path in EDITS}
