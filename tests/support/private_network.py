"""Runs a command in a network of its own, where host names lead to a test's server.

    python private_network.py PORT NAME=ADDRESS... -- COMMAND...

The names are in a hosts file that only the command sees, and it has no other resolver. Ports 80, 443
and PORT of each IPv4 address lead to PORT on the real loopback. Nothing else leaves.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import socket
import struct
import sys
import tempfile
import threading
from pathlib import Path

_SET_FLAGS, _SET_ADDRESS, _SET_MASK, _UP = 0x8914, 0x8916, 0x891C, 0x41
_BIND, _ALL_PRIVATE = 0x1000, 0x44000


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _carry(client, port):
    with (
        contextlib.suppress(OSError),
        client,
        socket.create_connection(("127.0.0.1", port)) as server,
    ):
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upwards = threading.Thread(target=_copy, args=[client, server], daemon=True)
        upwards.start()
        _copy(server, client)
        upwards.join()


def _relay(channel, command, port):
    """Stays in the real network until the command has ended."""
    listeners = [socket.socket(fileno=each) for each in socket.recv_fds(channel, 1, 3)[1]]
    while command not in (ready := select.select([command, *listeners], [], [])[0]):
        for listener in ready:
            threading.Thread(target=_carry, args=[listener.accept()[0], port], daemon=True).start()


def _mount(source, target, flags):
    if ctypes.CDLL(None, use_errno=True).mount(source, target, None, flags, None):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")


def _enter(hosts):
    user, group = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS | (os.CLONE_NEWUSER if user else 0))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    _mount(None, b"/", _ALL_PRIVATE)
    lines = [f"{address} {name}\n" for name, address in [("localhost", "127.0.0.1"), *hosts]]
    for name, text in {"hosts": "".join(lines), "nsswitch.conf": "hosts: files\n"}.items():
        with tempfile.NamedTemporaryFile("w") as file:
            Path(file.name).write_text(text)
            _mount(file.name.encode(), f"/etc/{name}".encode(), _BIND)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        added = {address for _, address in hosts if address.startswith("203.0.113.")}
        for number, address in enumerate(added):
            for request, value in ((_SET_ADDRESS, address), (_SET_MASK, "255.255.255.255")):
                fields = b"lo:%d" % number, socket.AF_INET, socket.inet_aton(value)
                fcntl.ioctl(control, request, struct.pack("16sH2x4s16x", *fields))


def main(port, *words):
    hosts = [word.split("=") for word in words[: words.index("--")]]
    command = words[words.index("--") + 1 :]
    ours, theirs = socket.socketpair()
    this_process = os.pidfd_open(os.getpid())
    if not (child := os.fork()):
        if not os.fork():  # so that the command has no child that it did not start
            ours.close()
            os.closerange(0, 3)
            _relay(theirs, this_process, int(port))
        os._exit(0)
    os.waitpid(child, 0)
    _enter(hosts)
    listeners = [socket.create_server(("", each), backlog=256) for each in (80, 443, int(port))]
    socket.send_fds(ours, [b"-"], [listener.fileno() for listener in listeners])
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
