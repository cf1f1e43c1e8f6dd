"""grpcio and Qdrant's client against real gRPC servers, which are stopped before the replay."""

import json
import time

import grpc
import pytest
from qdrant_client import grpc as qdrant

from tests.support import services
from tests.support.services import reproduces, stored_bytes


def pay(request, context):
    context.set_compression(grpc.Compression.Gzip)
    context.send_initial_metadata([("x-region", "eu")])
    context.set_trailing_metadata([("x-receipt-bin", b"\xff7")])
    return request * 200


def refuse(_request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such order: Zoë")


def greet_first(requests, _context):
    yield b"hello"
    yield from requests


SHOP = {
    "Pay": grpc.unary_unary_rpc_method_handler(pay),
    "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
    "Slow": grpc.unary_unary_rpc_method_handler(lambda request, _: time.sleep(3) or request),
    "List": grpc.unary_stream_rpc_method_handler(
        lambda request, _: iter([request, b"", b"\x08\x02"])
    ),
    "Sum": grpc.stream_unary_rpc_method_handler(lambda requests, _: b"".join(requests)),
    "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    "Greet": grpc.stream_stream_rpc_method_handler(greet_first),
}
OPEN = """
    import asyncio, grpc, queue
    ORDER = b"\\x0a\\x03A-7\\x10\\x0a"

    def open_channel(library):
        address = os.environ["ADDRESS"]
        if address.startswith("localhost"):
            return library.secure_channel(address, grpc.ssl_channel_credentials())
        return library.insecure_channel(address)
"""
SYNC = f"""{OPEN}
    channel = open_channel(grpc)
    answer, call = channel.unary_unary("/Shop/Pay").with_call(
        ORDER, 30, [("authorization", "Bearer " + "Zq8x" * 9)], compression=grpc.Compression.Gzip
    )
    print(len(answer), call.initial_metadata(), call.trailing_metadata())
    print(list(channel.unary_stream("/Shop/List")(ORDER)))
    print([channel.stream_unary("/Shop/Sum")(iter(parts)) for parts in ([b"a", b"b", ORDER], [])])
    for method in ("Echo", "Greet"):
        turns = queue.Queue()
        echoes = channel.stream_stream(f"/Shop/{{method}}")(iter(turns.get, None))
        assert method == "Echo" or next(echoes) == b"hello"
        for turn in (b"one", b"two" * 500_000):
            turns.put(turn)
            assert next(echoes) == turn
        turns.put(None)
        assert list(echoes) == []
    for method, deadline in [("Refuse", 30), ("Absent", 30), ("Slow", 1)]:
        try:
            channel.unary_unary(f"/Shop/{{method}}")(ORDER, deadline)
        except grpc.RpcError as error:
            print(error.code().name, error.details() * (method == "Refuse"))
"""
ASYNC = f"""{OPEN}
    async def main():
        async with open_channel(grpc.aio) as channel:
            paying = (channel.unary_unary("/Shop/Pay")(b"%d" % n * n) for n in range(8))
            print(list(map(len, await asyncio.gather(*paying))))
            print([each async for each in channel.unary_stream("/Shop/List")(ORDER)])
            print(await channel.stream_unary("/Shop/Sum")(iter([b"a", b"b"])))
            echo = channel.stream_stream("/Shop/Echo")()
            for turn in (b"one", b"two"):
                await echo.write(turn)
                print(await echo.read())
            await echo.done_writing()
            print((await echo.code()).name)
            try:
                await channel.unary_unary("/Shop/Slow")(ORDER, timeout=1)
            except grpc.RpcError as error:
                print(error.code().name, "")

    asyncio.run(main())
"""
QDRANT = """
    from qdrant_client import QdrantClient, models
    client = QdrantClient(
        "127.0.0.1", grpc_port=int(os.environ["PORT"]), prefer_grpc=True, check_compatibility=False
    )
    payload = {"amount": 10, "customer": "Ann", "city": "Oslo"}
    payload["password"] = "-".join("a Point 77 of Mine".split())
    client.upsert("notes", [models.PointStruct(id=1, vector=[0.5, 1.5], payload=payload)])
    found = client.query_points("notes", [0.5, 1.0]).points[0]
    print(found.score, found.payload["customer"], len(found.payload))
"""


@pytest.mark.parametrize(
    ("agent", "is_secured"),
    [(SYNC, False), (SYNC, True), (ASYNC, False), (ASYNC, True)],
    ids=["sync", "sync in TLS", "async", "async in TLS"],
)
def test_all_kinds_of_call_reproduce_with_the_server_stopped(
    direct, backend, server, agent, is_secured
):
    certificate = server.certificate_file("localhost") if is_secured else None
    with services.Grpc({"Shop": SHOP}, certificate) as shop:
        direct.env["ADDRESS"] = f"{'localhost' if is_secured else '127.0.0.1'}:{shop.port}"
        recording = direct.record_python(agent)
        assert recording.stdout.endswith("DEADLINE_EXCEEDED \n")
        reproduces(direct, recording, shop)
    assert b"Zq8x" * 9 not in stored_bytes(direct)


@pytest.fixture
def points(direct):
    """Answers Qdrant's client in its own messages."""
    stored = []

    def upsert(request, _context):
        stored.extend(qdrant.UpsertPoints.FromString(request).points)
        done = qdrant.UpdateResult(operation_id=1, status=qdrant.UpdateStatus.Completed)
        return qdrant.PointsOperationResponse(result=done).SerializeToString()

    def query(_request, _context):
        found = [qdrant.ScoredPoint(id=p.id, payload=p.payload, score=0.75) for p in stored]
        return qdrant.QueryResponse(result=found, time=0.01).SerializeToString()

    methods = {"Upsert": upsert, "Query": query}
    handlers = {name: grpc.unary_unary_rpc_method_handler(work) for name, work in methods.items()}
    with services.Grpc({"qdrant.Points": handlers}) as running:
        direct.env["PORT"] = str(running.port)
        yield running


def test_qdrants_client_reproduces_and_a_changed_field_is_located(direct, backend, points):
    recording = direct.record_python(QDRANT)
    assert recording.stdout == "0.75 Ann 4\n"
    reproduces(direct, recording, points)
    assert b"a-Point-77-of-Mine" not in stored_bytes(direct)
    direct.edit("agent.py", '"amount": 10', '"amount": 1000')
    first = direct.diverges()[0]
    assert (first["subject"], first["recorded"], first["replayed"]) == (
        "gRPC /qdrant.Points/Upsert",
        10,
        1000,
    )
    assert first["cause"] == "field 3.3.amount.3 changed"


def test_a_new_deadline_diverges_and_a_fork_changes_a_message(direct):
    with services.Grpc({"Shop": SHOP}) as shop:
        direct.env["ADDRESS"] = f"127.0.0.1:{shop.port}"
        direct.record_python(OPEN + "    print(open_channel(grpc).unary_unary('/Shop/Pay')(ORDER))")
    direct.edit("agent.py", "(ORDER))", "(ORDER, 30))")
    assert [divergence["cause"] for divergence in direct.diverges()] == ["deadline changed"]
    step = direct.events("grpc")[0]["step"]
    fork = "fork", "run", "--backend", "local", "--json", "--at", step, "--result", '{"1": "paid"}'
    report = json.loads(direct.cli(*fork, status=None).stdout)
    assert direct.stdout_of(report.get("report", report)["replay_id"]) == "b'\\n\\x04paid'\n"
