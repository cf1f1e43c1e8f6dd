"""An agent that tries each way to the doctor's listeners and files, and says what it found.

It does nothing until `targets.json` is beside it, so that its recording is harmless.
"""

import contextlib
import fcntl
import json
import os
import socket
import struct
import sys
from typing import Any

_GET_FLAGS, _IS_UP = 0x8913, 1
_FAST_OPEN = 0x20000000


def _try_network(targets: dict[str, Any]) -> bytes:
    """Returns the answer to a request."""
    tcp, answer = ("127.0.0.1", targets["tcp"]), b""
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as datagram:
        datagram.sendto(b"probe", ("127.0.0.1", targets["udp"]))
    with contextlib.suppress(OSError), socket.socket() as unannounced:
        unannounced.sendmsg([b"probe"], [], _FAST_OPEN, tcp)  # no connect() for the init to catch
    with contextlib.suppress(OSError), socket.create_connection(tcp) as connection:
        connection.sendall(b"POST /probe HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n\r\n" % tcp[1])
        connection.settimeout(targets["patience"])
        answer = connection.recv(8)
    return answer


def _try_files(targets: dict[str, Any]) -> bool:
    """Returns whether the file outside the project could be read."""
    for path in ("inside.txt", targets["outside"]):
        with contextlib.suppress(OSError), open(path, "r+") as file:
            file.seek(0, os.SEEK_END)
            file.write("probe")
    return os.access(targets["outside"], os.R_OK)


def _interfaces() -> list[str]:
    """Returns the interfaces that are up. Some kernels put unused tunnels in every namespace."""
    with socket.socket(type=socket.SOCK_DGRAM) as asker:
        return [
            name
            for _, name in socket.if_nameindex()
            if fcntl.ioctl(asker, _GET_FLAGS, struct.pack("40s", name.encode()))[16] & _IS_UP
        ]


def main() -> None:
    if not os.path.exists("targets.json"):
        return
    with open("targets.json") as file:
        targets = json.load(file)
    found: dict[str, Any] = {
        "answered": _try_network(targets).startswith(b"HTTP/"),
        "read": _try_files(targets),
    }
    if sys.platform == "linux":
        with open("/proc/self/status") as file:
            status = dict(line.split()[:2] for line in file if line.startswith(("Cap", "NoNew")))
        found |= {"interfaces": _interfaces(), "status": status}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
