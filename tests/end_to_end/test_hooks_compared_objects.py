"""A hooked tool's `self` and arguments are compared whole, less what only its own body changes."""

import shutil
from pathlib import Path

import replay_hooks
from replay_runner.trace.store import Store

AGENT = """
    import asyncio, dataclasses, functools, http.client, socket, threading, replay_hooks as hooks
    from concurrent.futures import ThreadPoolExecutor
    import httpx

    class Box:
        def __init__(self, inside):
            self.inside = inside

    @dataclasses.dataclass
    class Order:
        number: int
        status: str = "new"

    class Account:
        def __init__(self, name, balance=100):
            self.name, self.balance, self.calls, self.log = name, balance, 0, []
            self.client = httpx.Client(base_url=URL + "/eu", trust_env=False)
            self.lock, self.socket, self.itself = threading.Lock(), socket.socket(), self
            self.places = [id(self), repr(self.lock), threading.get_ident(), {id(self): 1}]
            self.token = os.environ["SHOP_TOKEN"]

        @functools.cached_property
        def prices(self):
            return {"tea": 3}

        @property
        def audited(self):
            print("a property ran")

        @hooks.tool
        def withdraw(self, amount):
            with self.lock:
                self.calls += 1
                self.balance -= amount * self.prices["tea"]
                self.log.append(amount)
            return self.client.get("/withdraw").status_code

        @hooks.tool
        async def wait(self, seconds):
            self.calls += 1
            await asyncio.sleep(seconds)

        @hooks.tool
        def close(self):
            return "closed"

    @hooks.tool
    def pay(order):
        order.status = "paid"
        return order

    @hooks.tool
    def store(*things):
        return sum(things[0])

    account = Account("main")
    account.withdraw(1)
    account.log.append("the agent's own")
    print(account.prices, account.client.get("/own").status_code)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(account.withdraw, [2, 3, 4]))

    async def rename():
        await asyncio.sleep(0.2)
        account.name = "renamed"
        await account.wait(0)

    async def both():
        await asyncio.gather(account.wait(0.6), rename())

    asyncio.run(both())
    order = Order(7)
    hooks.checkpoint("paid", [pay(order), order])
    Account("test").close()
    chain = "far"
    for _ in range(3000):
        chain = Box(chain)
    print(store(iter([1, 2]), Box(Box(Box(Box(Box("deep"))))), chain, "x" * 5_000_000 + "large"))
"""


def test_self_and_deep_arguments_are_compared(project):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.env["SHOP_TOKEN"] = "tok-9fK2mQ7xL4pZ8vB1"
    assert project.record_python(AGENT).stdout == "{'tea': 3} 200\n3\n"
    assert "self" not in str(project.replay()["tolerated"])

    project.edit("agent.py", 'Account("test")', 'Account("prod", 10000)')
    project.edit("agent.py", '"renamed"', '"other"')
    for word in ("deep", "far", "large"):
        project.edit("agent.py", f'"{word}"', f'"{word.upper()}"')
    paths = [divergence["path"] for divergence in project.diverges()]
    assert paths[:4] == [
        "self.name", "self.name", "self.balance", "arguments.things[1]" + ".inside" * 5,
    ]  # fmt: skip
    assert [path[:19] for path in paths[4:]] == ["arguments.things[2]", "arguments.things[3]"]


def test_a_trace_of_the_first_hooks_module_passes_with_this_one(project):
    shutil.copytree(
        Path(__file__).parent.parent / "fixtures/hooks-1", project.store / "traces/hooks-1"
    )
    files = {item.path: data for item, data in Store(project.store).open("hooks-1").files()}
    (project.root / "replay_hooks.py").write_bytes(files["replay_hooks.py"])
    project.record_python("""
        import asyncio, replay_hooks as hooks
        class Account:
            def __init__(self, inside):
                self.inside = inside
            @hooks.tool
            async def close(self, reason):
                return "closed"
        print(asyncio.run(Account("test").close(Account(Account(Account(Account(7)))))))
    """)
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    report = project.replay("--code", "current")
    assert report["verdict"] == "identical" and "`self`" in report["not_compared"][1]
    project.edit("agent.py", "Account(Account(Account(Account(7))))", "Account(8)")
    assert [divergence["path"] for divergence in project.diverges()] == ["arguments.reason.inside"]


def test_a_trace_of_the_second_version_passes_although_it_has_no_headers(project):
    module = project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.edit(module.name, "_VERSION = 3", "_VERSION = 2")
    project.record_python("""
        import httpx, replay_hooks as hooks
        hooks.checkpoint("ready", httpx.Client(headers={"X-Tenant": "one"}))
    """)
    assert "x-tenant" not in project.cli("show", "run", "--step", "1", "--json").stdout
    project.edit(module.name, "_VERSION = 2", "_VERSION = 3")
    assert project.replay("--code", "current")["verdict"] == "identical"
