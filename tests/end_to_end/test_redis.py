"""Real clients against a real Redis, which is stopped before the replay."""

import json

import pytest

from tests.support import services
from tests.support.edits import causes_after, passes_after
from tests.support.services import reproduces, stored_bytes

SYNC = """
    import redis, threading, time
    db = redis.Redis.from_url(os.environ["REDIS_URL"], protocol=int(os.environ["RESP"]), db=2)
    db.hset("order:2", mapping={"total": 25.5, "note": "Zoë".encode() + b"\\0\\xff"})
    db.zadd("late", {"2": 1.5}), db.sadd("seen", 1)
    print(db.hgetall("order:2"), db.zrange("late", 0, -1, withscores=True), db.smembers("seen"), db.get("no"))
    print(db.pipeline(transaction=False).set("n", 1).incr("n").hget("n", "x").execute(raise_on_error=False))

    def double(pipe):
        value = int(pipe.get("n"))
        pipe.multi()
        pipe.set("n", 2 * value)

    print(db.transaction(double, "n"), db.register_script("return redis.call('incr', KEYS[1])")(["n"]))
    with db.lock("refund"):  # its token holds the time
        db.incr("paid")
    threading.Timer(0.3, db.rpush, ["jobs", "first"]).start()
    print(db.blpop("jobs", 30), db.blpop("jobs", 0.2))
    news = db.pubsub(ignore_subscribe_messages=True)
    news.subscribe("a", "b"), news.psubscribe("c*")
    [news.get_message(timeout=30) for _ in range(3)]
    [db.publish(channel, "news") for channel in ("a", "cd")]
    print([news.get_message(timeout=30)["channel"] for _ in range(2)])
    news.unsubscribe(), news.punsubscribe()
    print(list(news.listen()), "OK")
"""
ASYNC = """
    import asyncio, redis.asyncio as redis

    async def main():
        db = redis.Redis.from_url(os.environ["REDIS_URL"], protocol=int(os.environ["RESP"]))

        async def count(name):
            async with db.pipeline() as pipe:
                return await pipe.incr(name).get(name).execute()

        print(await asyncio.gather(*map(count, "abcdef")))
        async with db.pubsub() as news:
            await news.subscribe("news")
            await news.get_message(timeout=30)
            waiting = asyncio.create_task(db.blpop("jobs", 30))
            await db.publish("news", "first"), await db.rpush("jobs", 1)
            print((await news.get_message(timeout=30))["data"], await waiting, "OK")
        await db.aclose()

    asyncio.run(main())
"""
PAY = """
    import redis
    db = redis.Redis.from_url(os.environ["REDIS_URL"])
    db.hset("user:1", "password", "-".join(["in", "a", "Hash", "7"]))
    print(len(db.hgetall("user:1")))
    db.pipeline().incrby("paid", 10).rpush("log", "paid").execute()
"""


def start(project, certificate=None):
    running = services.Redis(certificate)
    project.env["REDIS_URL"] = running.url
    return running


@pytest.mark.parametrize(
    ("agent", "version", "is_secured"),
    [(SYNC, 2, False), (SYNC, 3, True), (ASYNC, 2, True), (ASYNC, 3, False)],
    ids=["sync 2", "sync 3 in TLS", "async 2 in TLS", "async 3"],
)
def test_redis_py_reproduces_with_its_server_stopped(
    direct, backend, server, agent, version, is_secured
):
    direct.env["RESP"] = str(version)
    with start(direct, server.certificate_file("localhost") if is_secured else None) as redis:
        recording = direct.record_python(agent)
        assert recording.stdout.endswith("OK\n")
        reproduces(direct, recording, redis)


def test_redis_cli_reproduces_with_its_server_stopped(direct, backend):
    with start(direct) as redis:
        direct.env["REDISCLI_AUTH"] = services.PASSWORD
        client = f"{services.program('redis-cli')} -p {redis.port}"
        direct.write("commands.txt", "multi\nincrby stock 5\nexec\nnonsense\n")
        recording = direct.record("sh", "-c", f"{client} < commands.txt; {client} -3 get stock")
        assert recording.stdout.endswith("\n5\n")
        reproduces(direct, recording, redis)


@pytest.mark.quick
def test_a_changed_command_is_located_and_no_secret_is_stored(direct):
    with start(direct) as redis:
        reproduces(direct, direct.record_python(PAY), redis)
    assert b"in-a-Hash-7" not in stored_bytes(direct)
    direct.edit("agent.py", '"paid", 10', '"paid", 1000')
    first = direct.diverges()[0]
    assert (first["subject"], first["cause"]) == ("INCRBY paid", "argument 2 changed")
    direct.edit(
        "agent.py", 'db.pipeline().incrby("paid", 1000', 'db.pipeline(False).incrby("paid", 10'
    )
    assert direct.diverges()[0]["cause"] == "transaction changed"


def test_a_fork_changes_a_reply(direct):
    with start(direct):
        direct.record_python(PAY)
    step = next(e["step"] for e in direct.events("redis") if e["subject"].startswith("HGETALL"))
    fork = "fork", "run", "--backend", "local", "--json", "--at", step, "--result", '{"map": []}'
    report = json.loads(direct.cli(*fork, status=None).stdout)
    assert direct.stdout_of(report.get("report", report)["replay_id"]) == "0\n"


def test_a_malformed_message_passes_and_the_trace_never_does(direct):
    with start(direct) as redis:
        recording = direct.record_python(f"""
            import socket
            with socket.create_connection(("127.0.0.1", {redis.port})) as db:
                db.sendall(b"*1\\r\\n$4\\r\\nPING\\r\\n*1\\r\\n$x\\r\\n")
                print(b"Protocol error" in db.makefile("rb").read())
        """)
    assert recording.stdout == "True\n" and "is unreadable" in recording.stderr
    assert direct.replay(status=1)["divergences"][0]["kind"] == "blocked"


def test_celerys_messages_reproduce_and_a_changed_one_diverges(direct):
    with start(direct) as redis:
        recording = direct.record_python("""
            from celery import Celery
            app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
            app.send_task("refund", [10], countdown=5)
            (app.signature("pack", [20]) | app.signature("ship", [30])).delay()
        """)
        reproduces(direct, recording, redis)
    for old, new in ("10", "99"), ("30", "99"), ("ship", "drop"), ("=5", "=50"):
        assert ("argument 2 changed", "arguments[1]") in causes_after(direct, old, new)
    passes_after(direct, "from celery", "__import__('uuid').uuid4()\nfrom celery")
