"""What the agent writes or sends while a hooked tool runs is the agent's, and is compared."""

from pathlib import Path

import pytest

import replay_hooks

ON_THREADS = """
    import subprocess, threading, time, uuid, replay_hooks as hooks
    from concurrent.futures import ThreadPoolExecutor
    import httpx

    client, pool = httpx.Client(base_url=os.environ["TLS_URL"]), ThreadPoolExecutor(1)
    write = lambda name: open(name, "a").write("once")
    pool.submit(client.get, "/first").result()

    @hooks.tool
    def slow():
        client.get("/tools-own")
        write("tool.txt")
        pool.submit(write, "tool-pool.txt").result()
        helper = threading.Thread(target=write, args=["tool-thread.txt"])
        helper.start()
        subprocess.run("echo once >> tool-child.txt", shell=True)
        begun.set()
        done.wait()
        client.get("/tools-own")

    begun, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (slow(), begun.set()))
    thread.start()
    begun.wait(3)
    write("agent.txt")  # dropped
    pool.submit(write, "agent-pool.txt").result()  # dropped
    subprocess.run("echo once >> agent-child.txt", shell=True)  # dropped
    client.post("/refunds", json={"id": str(uuid.uuid4())})  # dropped
    pool.submit(hooks.checkpoint, "beside").result()  # dropped
    done.set()
    thread.join()
    print([open(f"tool{end}.txt").read() for end in ("", "-pool", "-thread", "-child")])
"""
ON_TASKS = """
    import asyncio, replay_hooks as hooks
    import httpx

    write = lambda name: open(name, "a").write("once")

    async def in_a_task():
        write("tool-task.txt")

    @hooks.tool
    async def slow(client):
        await client.get("/tools-own")
        await asyncio.create_task(in_a_task())
        await asyncio.to_thread(write, "tool-thread.txt")
        begun.set()
        await done.wait()
        write("tool.txt")

    @hooks.tool
    async def quick():
        pass

    async def main():
        async with httpx.AsyncClient(base_url=os.environ["TLS_URL"]) as client:
            await client.get("/first")
            task = asyncio.create_task(slow(client))
            await asyncio.wait([asyncio.create_task(begun.wait())], timeout=3)
            write("agent.txt")  # dropped
            await asyncio.to_thread(write, "agent-pool.txt")  # dropped
            await client.post("/refunds")  # dropped
            await quick()  # dropped
            done.set()
            await task

    begun, done = asyncio.Event(), asyncio.Event()
    asyncio.run(main())
    print([open(f"tool{end}.txt").read() for end in ("", "-task", "-thread")])
"""


@pytest.mark.parametrize(
    ("agent", "more"),
    [
        (ON_THREADS, {"agent-child.txt", "checkpoint beside", "agent-child.txt'"}),
        (ON_TASKS, {"tool quick"}),
    ],
    ids=["threads", "tasks"],
)
def test_dropping_the_agents_own_work_diverges(project, server, agent, more):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.record_python(agent)
    assert {item["subject"][-10:] for item in project.replay()["tolerated"]} == {"/tools-own"}

    lines = (project.root / "agent.py").read_text().splitlines(keepends=True)
    project.write("agent.py", "".join(line for line in lines if "# dropped" not in line))
    missed = {d["subject"].rpartition(">> ")[2] for d in project.diverges()}
    assert missed == {"agent.txt", "agent-pool.txt", f"POST {server.tls_url}/refunds", *more}
