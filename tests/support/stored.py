"""Everything that a store holds, and small traces written with no sandbox."""

import zstandard

from replay_mocks.exchange import Body, Request, Response
from replay_runner.trace.events import Exit, Http, Limits, Run, Stream
from replay_runner.trace.pack import Pack
from replay_runner.trace.snapshot import Item


def stored_bytes(store):
    """Each file raw, and each blob and snapshot object unpacked, whether or not a trace names it."""
    found = {}
    for path in filter(lambda path: path.is_file(), store.rglob("*")):
        name = str(path.relative_to(store))
        found[name] = name.encode() + path.read_bytes()
        if path.name.startswith("blobs.pack"):
            pack = Pack(path)
            assert not pack.torn
            found |= {f"{name}#{r.number}": pack.read(r) for r in pack.records.values()}
        elif path.parent.name == "files":
            found[f"{name} unpacked"] = zstandard.decompress(path.read_bytes())
    return found


def leaks(places, secrets):
    """Also half of a long secret counts."""

    def halves(secret):
        middle = len(secret) // 2
        return (secret[:middle], secret[middle:]) if middle >= 10 else (secret,)

    return [
        (secret, name)
        for secret in secrets
        for name, data in places.items()
        if any(half.encode() in data for half in halves(secret))
    ]


def run_entry(**fields):
    limits = Limits(memory_mb=64, processes=8, timeout=5)
    defaults = {"created": 1e9, "clock_start": 1e9, "command": ("agent",), "limits": limits}
    return Run(**defaults | {"workspace": "/project", "cwd": "/project"} | fields)


def exchange(step, sent=b"", answer=b"{}", url="http://shop.test/orders", headers=()):
    request = Request(method="POST", url=url, headers=headers, body=Body(sent))
    return Http(step=step, request=request, response=Response(status=200, body=Body(answer)))


def write_trace(store, trace_id="run", events=None, close=True, **run):
    """Returns the writer."""
    writer = store.create(trace_id)
    manifest = writer.objects.save([(Item(path="agent.py", type="file"), b"print('done')\n")])
    writer.append(run_entry(snapshot=Body(manifest), **run))
    if events is None:
        output = Stream(kind="stdout", step=3, body=Body(b"done\n"))
        events = [exchange(1, b"first"), exchange(2, b"second"), output, Exit(step=4, status=0)]
    for event in events:
        writer.append(event)
    if close:
        writer.close()
    return writer
