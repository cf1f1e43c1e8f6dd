"""What the runner hears of a request, whichever version of HTTP carried it."""

import asyncio
import socket

import h2.config
import h2.connection
import pytest

from replay_runner.proxy.certificates import Authority
from replay_runner.proxy.issuers import Issuers
from replay_runner.proxy.terminator import AgentConnection


class Listener:
    sent = 0

    def __init__(self):
        self.heard = {}

    def send(self, message):
        self.heard[type(message).__name__] = message


def heard(data):
    async def serve():
        link, gone = Listener(), asyncio.Event()
        connection = AgentConnection(1, "shop.test", link, Issuers(Authority()), gone.set)
        agent, proxy = socket.socketpair()
        with agent:
            agent.sendall(data)
            agent.shutdown(socket.SHUT_WR)
            await asyncio.get_running_loop().create_unix_connection(lambda: connection, sock=proxy)
            await gone.wait()
        return link.heard

    return asyncio.run(serve())


def http1(host, more=""):
    return f"GET / HTTP/1.1\r\nHost: {host}\r\n{more}\r\n".encode()


def http2(host, *more):
    settings = h2.config.H2Configuration(
        validate_outbound_headers=False, normalize_outbound_headers=False
    )
    client = h2.connection.H2Connection(settings)
    client.initiate_connection()
    head = [(":method", "GET"), (":scheme", "http"), (":authority", host), (":path", "/")]
    client.send_headers(1, [*head, *more], end_stream=True)
    return client.data_to_send()


@pytest.mark.parametrize("spell", [http1, http2])
def test_an_international_host_stays_as_it_was_sent(spell):
    reports = heard(spell("xn--bcher-kva.test"))
    assert reports["RequestHead"].authority == "xn--bcher-kva.test"
    assert "Malformed" not in reports


@pytest.mark.parametrize(
    "data",
    [http1("shop.test", "no colon\r\n"), http2("shop.test", ("connection", "close"))],
    ids=["http1", "http2"],
)
def test_a_malformed_request_is_reported(data):
    assert heard(data).keys() & {"RequestHead", "Malformed"} == {"Malformed"}
