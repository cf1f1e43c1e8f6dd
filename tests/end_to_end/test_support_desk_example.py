"""examples/support-desk, recorded against real servers and swept without them."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.support import mcp, services
from tests.support.sweeps import statuses, sweep, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/support-desk"


def next_message(messages):
    """The model's script, which goes by the tools' real results."""
    order_id = int(re.search(r"\d+", messages[1]["content"])[0])
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return tool_call("look_up_order", order_id=order_id)
    order = json.loads(results[0])
    if order["status"] != "lost":
        return {"content": f"Order {order_id} was {order['status']}."}
    if len(results) == 1:
        return tool_call("refund_order", order_id=order_id, amount_cents=order["total_cents"])
    if len(results) == 2:
        return tool_call("send_mail", to=order["email"], subject="Your refund", text=results[1])
    return {"content": f"Order {order_id} was lost, and is refunded."}


def tool_call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


def play_model(server):
    both_have_asked = threading.Barrier(2, timeout=100)

    @server.route("/v1/chat/completions")
    def complete(request):
        asked = request.seen.json()
        # The tickets for the lost orders overlap, however busy the machine is.
        if len(asked["messages"]) == 2 and "never came" in asked["messages"][1]["content"]:
            both_have_asked.wait()
        message = {"role": "assistant", **next_message(asked["messages"])}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex[:24]}",
            "object": "chat.completion",
            "created": 1_790_000_000,
            "model": asked["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": 120, "completion_tokens": 17, "total_tokens": 137},
        }


@contextlib.contextmanager
def recorded_desk(project, *launcher):
    """Yields a function that sends a ticket. At the end, the service gets a Ctrl-C."""
    port = mcp.free_port()
    command = *launcher, "uvicorn", "support_desk.app:app", "--port", port

    def listens():
        assert process.poll() is None, process.stderr.read()
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    def send(text):
        url = f"http://127.0.0.1:{port}/tickets"
        reply = httpx.post(url, json={"text": text}, trust_env=False, timeout=100)
        return reply.raise_for_status().json()["text"]

    with project.start("record", "--id", "run", "--", *command, process_group=0) as process:
        try:
            wait_until(listens)
            yield send
            os.killpg(process.pid, signal.SIGINT)
            _, errors = process.communicate(timeout=100)
            assert "traffic" not in errors and "Traceback" not in errors, errors
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def record_three_tickets(project, server, postgres, *launcher):
    """Every server has stopped when this returns."""
    shutil.copytree(
        EXAMPLE, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".venv")
    )
    (project.root / "replay.toml").unlink()
    postgres.run((EXAMPLE / "schema.sql").read_text())
    play_model(server)
    with contextlib.ExitStack() as running:
        redis = running.enter_context(services.Redis())
        mail = running.enter_context(services.Mail(server.certificate_file("localhost"), "plain"))
        payments_port = mcp.free_port()
        project.env |= {
            "REDIS_URL": redis.url,
            "SMTP_PORT": str(mail.port),
            "PAYMENTS_ADDRESS": f"127.0.0.1:{payments_port}",
            "OPENAI_BASE_URL": f"{server.tls_url}/v1",
            "OPENAI_API_KEY": "sk-test-4fT9xQ2mLp7Zr8Vb1Nc6Hd3K",
        }
        options = {"cwd": project.root, "env": project.env, "stdout": subprocess.PIPE, "text": True}
        command = sys.executable, "fake_payments.py"
        payments = running.enter_context(mcp.listening(command, payments_port, **options))
        with recorded_desk(project, *launcher) as send, ThreadPoolExecutor(2) as pool:
            assert send("Where is order 1?") == "Order 1 was delivered."
            answers = pool.map(send, ["Order 2 never came.", "Order 3 never came."])
            assert list(answers) == [f"Order {n} was lost, and is refunded." for n in (2, 3)]
        payments.kill()
        assert sorted(payments.stdout) == ["order 2: 2550 cents\n", "order 3: 700 cents\n"]
    assert sorted(each.rcpt_tos for each in mail.received) == [["bob@shop.test"], ["zoe@shop.test"]]
    refunds = postgres.run("select order_id, amount_cents from shop_refunds order by 1")
    assert refunds == [(2, 2550), (3, 700)]
    postgres.stop()
    server.stop()


def test_the_example_is_swept_with_no_server_and_no_settings(direct, backend, server, postgres):
    record_three_tickets(direct, server, postgres)
    kinds = {event["kind"] for event in direct.show()["events"]}
    assert kinds >= {"sql", "redis", "grpc", "mail", "mcp"}
    assert services.PASSWORD.encode() not in services.stored_bytes(direct)
    assert statuses(sweep(direct, "--retries", 0)) == {"run": "reproduced"}

    tools = "support_desk/tools.py"
    direct.edit(tools, "def make_tools(", "# A comment changes nothing.\ndef make_tools(")
    assert statuses(sweep(direct, "--retries", 0)) == {"run": "reproduced"}

    direct.edit(tools, "amount_cents=amount_cents", "amount_cents=amount_cents * 100")
    (result,) = sweep(direct, "--retries", 0, status=1)["results"]
    first = result["divergences"][0]
    assert (first["subject"], first["path"]) == ("gRPC /shop.Payments/Refund", "message.2")
    assert (first["recorded"], first["replayed"]) in [(700, 70_000), (2550, 255_000)]
