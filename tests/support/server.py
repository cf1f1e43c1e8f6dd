"""Plays every remote service, on loopback.

One port serves HTTP, HTTPS and a proxy. The proxy answers for any host name itself and dials
nowhere, so an agent can use real host names and still reach nothing but this server. A client
that ignores the proxy variables needs `Server.as_hosts`.
"""

import contextlib
import functools
import json
import socket
import ssl
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from cryptography.hazmat.primitives import serialization

from replay_runner.proxy.certificates import Authority

_CA_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)  # fmt: skip


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    """A route gets this. It returns a document to send as JSON, or answers by itself."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        self.server.connections.append(self.request)
        with contextlib.suppress(OSError):
            if self.request.recv(1, socket.MSG_PEEK) == b"\x16":
                self.request = self._secured()
        super().setup()

    def _secured(self):
        secured = self.server.tls("127.0.0.1").wrap_socket(self.request, server_side=True)
        self.server.connections[self.server.connections.index(self.request)] = secured
        return secured

    def finish(self):
        super().finish()
        self.request.close()

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.request = self._secured()
        super().setup()
        self.close_connection = False

    def _read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.seen = Seen(self.command, self.path, headers, self._read_body())
        self.server.requests.append(self.seen)
        route = self.server.routes.get(urlsplit(self.path).path, self.server.default)
        if (document := route(self)) is not None:
            self.reply(json.dumps(document).encode())

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_GET

    def head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body=b"{}", status=200, headers=None):
        defaults = {"Content-Type": "application/json", "Content-Length": len(body)}
        self.head(status, defaults | (headers or {}))
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, chunks, headers=None, finish=True):
        defaults = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        self.head(200, defaults | (headers or {}))
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if finish:
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection = self.close_connection or not finish

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.port = folder, self.server_port
        self.routes, self.requests, self.connections = {}, [], []
        self.default = lambda request: {"path": urlsplit(request.path).path}
        self.stopping = threading.Event()
        self.authority = Authority("Test CA")
        (folder / "test-ca.pem").write_text(self.authority.pem)
        self.url, self.tls_url = f"http://127.0.0.1:{self.port}", f"https://localhost:{self.port}"
        self.environment = {
            "URL": self.url,
            "TLS_URL": self.tls_url,
            **dict.fromkeys(_CA_VARIABLES, str(folder / "test-ca.pem")),
            "HTTP_PROXY": self.url,
            "HTTPS_PROXY": self.url,
            "http_proxy": self.url,  # curl reads this one only in lower case
            **dict.fromkeys(["NO_PROXY", "no_proxy"], "localhost,127.0.0.1,::1"),
        }
        self.tls = functools.cache(self._tls)
        self._lock = threading.Lock()

    def as_hosts(self, *names):
        """A `wrapper` under which these names lead here with no proxy, and no other name resolves.

        `NAME=ADDRESS` chooses the address. Only those in 203.0.113.0/24 and 127.0.0.0/8 answer.
        """
        hosts = [n if "=" in n else f"{n}=203.0.113.{at}" for at, n in enumerate(names, 10)]
        script = Path(__file__).with_name("private_network.py")
        return sys.executable, "-I", str(script), str(self.port), *hosts, "--"

    def distrust(self, environment):
        """Takes away the variables by which clients trust this server."""
        for name in _CA_VARIABLES:
            del environment[name]

    def certificate_file(self, host):
        """A certificate with its key, also for other test servers."""
        encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key = self.authority.server_key.private_bytes(
            encoding, layout, serialization.NoEncryption()
        )
        path = self.folder / f"{host}.pem"
        path.write_bytes(key + self.authority.issue(host).public_bytes(encoding))
        return path

    def _tls(self, host):
        def by_name(connection, name, _context):
            connection.context = self.tls(name or host)

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with self._lock:
            context.load_cert_chain(self.certificate_file(host))
        context.sni_callback = by_name
        return context

    def route(self, path):
        return lambda function: self.routes.setdefault(path, function)

    def handle_error(self, request, client_address):
        with contextlib.suppress(OSError):  # clients hang up on purpose
            raise

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        if not self.stopping.is_set():
            self.stopping.set()
            self.shutdown()
            self.socket.close()
            for connection in self.connections:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.stop()
