"""A port on loopback in front of the real engine, which a test can take away from one runner."""

import contextlib
import os
import socket
import threading


class EngineRelay:
    """Its port stays the same, so the engine can come back."""

    def __init__(self):
        self._engine = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = {self._listener}
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_away = False
        self.leaves_at = None
        """The engine goes when a request holds all of these."""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as engine:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            engine.connect(self._engine)
            self._open |= {client, engine}
            back = threading.Thread(target=_pump, args=(engine, client), daemon=True)
            back.start()
            _pump(client, engine, self._lets_through)
            if self.is_away:
                _cut([client, engine])
            back.join()
            self._open -= {client, engine}

    def _lets_through(self, data):
        if self.leaves_at and all(part in data for part in self.leaves_at):
            self.is_away, self.leaves_at = True, None
        return not self.is_away

    def close(self):
        """Cuts the connections that are open, too."""
        _cut(list(self._open))
        self._listener.close()


def _pump(source, sink, lets_through=bool):
    with contextlib.suppress(OSError):
        while (data := source.recv(1 << 18)) and lets_through(data):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _cut(ends):
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
