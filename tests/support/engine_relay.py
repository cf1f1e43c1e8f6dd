"""A socket in front of the real engine, so that a test can take the engine away from one runner."""

import contextlib
import os
import socket
import threading

from tests.support.remote import pump


class EngineRelay:
    """Its port stays the same, so the engine can come back."""

    def __init__(self):
        self._engine = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        self._listener = socket.create_server(("127.0.0.1", 0))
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
        with client, socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(OSError):
            engine.connect(self._engine)
            threading.Thread(target=pump, args=(engine, client), daemon=True).start()
            while data := client.recv(1 << 18):
                if self.leaves_at and all(part in data for part in self.leaves_at):
                    self.is_away, self.leaves_at = True, None
                if self.is_away:
                    break
                engine.sendall(data)
            for end in client, engine:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
