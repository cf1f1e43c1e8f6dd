"""Time and memory at a usual size and at ten times that, and how soon each real limit refuses."""

import gzip
import re
import subprocess
import sys
from collections.abc import Callable

from bench import common
from tests.support.project import Project
from tests.support.server import Handler, Server

_HEAD = """import base64, json, os, random, sqlite3, sys, urllib.request
URL, N, ADDED = os.environ["URL"], int(sys.argv[1]), 0
def call(path, body=None):
    return urllib.request.urlopen(URL + path, body).read()
"""
_ROWS = "json.dumps([{'row': n, 'text': f'line {n} of the long table'} for n in range(N)]).encode()"
_UNPINNED_ID = "b'id=' + open('/proc/sys/kernel/random/uuid', 'rb').read()"
_UNPINNED_NUMBER = f"{_UNPINNED_ID}[:8]"
_TABLE = """rows = [(n % 150, n % 150 * 7) for n in range(N)]
rows[N // 2 : N // 2] = [(-1, 0)] * ADDED
"""
_INSERTS = """with sqlite3.connect("out") as database:
    database.execute("CREATE TABLE t (a, b)")
    database.executemany("INSERT INTO t VALUES (?, ?)", sorted(rows, reverse=True))
"""
CASES = {
    "JSON request, rows": (20_000, f"call('/', {_ROWS})"),
    "gzipped answer, lines": (50_000, "call(f'/packed?{N}')"),
    "streamed answer, events": (3_000, "call(f'/events?{N}')"),
    "different calls": (150, "for n in range(N): call(f'/{n}', b'{\"n\": %d}' % n)"),
    "calls with a new uuid each": (150, f"for n in range(N): call('/', {_UNPINNED_ID})"),
    "changed calls": (150, f"for n in range(N): call('/', {_UNPINNED_NUMBER})"),
    "calls whose times have changed": (
        150,
        "import time\nfor n in range(N): call('/', b'%.3f' % (time.time() + 3 * ADDED))",
    ),
    "equal calls": (150, "for n in range(N): call('/poll')"),
    "output, lines": (100_000, "print('\\n'.join(f'line {n} of the output' for n in range(N)))"),
    "files written": (300, "for n in range(N): open(f'new{N}-{n}', 'w').write(f'{n}' * 500)"),
    "files in the snapshot": (1_000, ""),
    "a row added to a JSON request": (5_000, _TABLE + "call('/', json.dumps(rows).encode())"),
    "a row added to a text file": (
        5_000,
        _TABLE + "open('out', 'w').writelines(f'{r[0]} duration_ms: {r[1]}\\n' for r in rows)",
    ),
    "a row added to a JSON file": (5_000, _TABLE + "json.dump(rows, open('out', 'w'), indent=1)"),
    "a row added to JSON lines": (
        5_000,
        _TABLE + "open('out', 'w').writelines(json.dumps(r) + '\\n' for r in rows)",
    ),
    "a row added to a SQLite table": (5_000, _TABLE + _INSERTS),
}
EXCESSES = {
    "stdout": "yes | head -c 300M",
    "request": "head -c 1100M /dev/zero | curl -sT - $URL/a",
    "decompression": "curl -s $URL/bomb > /dev/null",
    "changed file": "truncate -s 100G sparse",
}
_MEASURED = """import atexit, runpy, sys, time
status = open("/proc/self/status")
atexit.register(lambda: print("\\ncpu", time.process_time(), status.read(), file=sys.stderr))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""


def _measure(
    project: Project, *arguments: object, status: int = 0, is_excess: bool = False
) -> tuple[float, float]:
    """The runner's CPU seconds, which other load barely moves, and its peak memory in MB."""
    wrapper = sys.executable, "-c", _MEASURED
    said = project.cli(*arguments, wrapper=wrapper, stdout=subprocess.DEVNULL, status=None)
    assert said.returncode == status, said.stderr
    assert ("past the limit" in said.stderr) == is_excess, said.stderr
    spent, peak = re.findall(r"(?s)\ncpu (\S+).*VmHWM:\s*(\d+)", said.stderr)[-1]
    return float(spent), int(peak) / 1000


def _serve(server: Server) -> None:
    def lines(request: Handler, form: bytes) -> list[bytes]:
        return [form % n for n in range(int(request.path.partition("?")[2]))]

    def packed(body: Callable[[Handler], bytes]) -> Callable[[Handler], None]:
        return lambda request: request.reply(body(request), headers={"Content-Encoding": "gzip"})

    server.default = lambda _: {}
    server.routes = {
        "/packed": packed(
            lambda r: gzip.compress(b"".join(lines(r, b"line %d of the answer\n")), 1)
        ),
        "/events": lambda r: r.stream(lines(r, b'data: {"text": "word%d "}\n\n')),
        "/bomb": packed(lambda _: gzip.compress(bytes(1 << 24)) * 100),
    }


def _record_and_replay(source: str, size: int) -> list[tuple[float, float]]:
    with common.project_with() as (project, server):
        _serve(server)
        project.write("agent.py", _HEAD + source)
        for number in range(0 if source else size):
            project.write(f"{number % 50}/{number}.py", f"value = {number}\n" * 200)
        flags = "--backend", "local"
        recording = _measure(project, "record", *flags, "python", "agent.py", size)
        if is_edited := "ADDED" in source:
            project.edit("agent.py", "argv[1]), 0", "argv[1]), 1")
        code, diverges = "current" if is_edited else "recorded", _UNPINNED_NUMBER in source
        status = int(is_edited or diverges)
        return [recording, _measure(project, "run", "last", *flags, "--code", code, status=status)]


def _growth() -> None:
    rows = [("input", "sizes", "record, CPU", "memory", "replay, CPU", "memory")]
    empty, worst = _record_and_replay("", 0), 0.0
    for name, (size, source) in CASES.items():
        cells = []
        usual, large = (_record_and_replay(source, count) for count in (size, 10 * size))
        for small, big in zip(usual, large, strict=True):
            cells += [f"{small[0]:.1f} → {big[0]:.1f} s", f"{small[1]:.0f} → {big[1]:.0f} MB"]
            worst = max(worst, big[0] / small[0], big[1] / small[1])
        rows.append((name, f"{size:,} → {10 * size:,}", *cells))
    rows.append(("nothing", "", *(c for s, mb in empty for c in (f"{s:.1f} s", f"{mb:.0f} MB"))))
    common.show(rows)
    print(f"largest ratio, start-up included: {worst:.1f}; {common.against(worst <= 12, '12')}")


def _refusals() -> None:
    rows = [("past the limit", "CPU", "memory")]
    for name, script in EXCESSES.items():
        with common.project_with() as (project, server):
            _serve(server)
            server.RequestHandlerClass = _Discarding
            spent, peak = _measure(project, "record", "sh", "-c", script, is_excess=True)
            rows.append((name, f"{spent:.1f} s", f"{peak:.0f} MB"))
    common.show(rows)


class _Discarding(Handler):
    def do_PUT(self) -> None:
        while size := int(self.rfile.readline() or b"0", 16):
            self.rfile.read(size + 2)
        self.rfile.readline()
        self.reply()


def main() -> None:
    _growth()
    _refusals()
