"""The real init, built with ASan and UBSan, is given damaged control frames and DNS packets.

Its commands write, delete and kill, so it runs where it has no host folder or process to harm.
Set FUZZ_SCALE=50 for a longer search.
"""

import contextlib
import os
import random
import socket
import subprocess
from pathlib import Path

import pytest

from replay_runner.base.folders import listen_at
from replay_runner.sandbox.layout import INIT, system_links
from tests.support.fuzz import SCALE, mangled

IMAGES = Path(__file__).parents[2] / "images"
NUMBERS = (
    0,
    1,
    2,
    -1,
    53,
    1024,
    16384,
    65536,
    0o100000,
    0o120000,
    2**31,
    2**32 - 1,
    2**63 - 1,
    -(2**63),
)
VERBS = """input input-end resolved connected spawned get put divert dial listening reserve stall
watch skip advance signal stop reset"""
DATA = b"", b"/tmp/a\0text", b"/tmp/a/b/c\0", b"/tmp\0", b"/proc/1/status", b"/tmp/" + b"a" * 5000

SENDER = """
import socket
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.connect(("127.0.0.53", 53))
sender.settimeout(30)
for line in open(0):
    sender.send(bytes.fromhex(line))
    sender.send(b"OK\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0\\2ok\\0\\0\\1\\0\\1")
    while not (answer := sender.recv(999)).startswith(b"OK"):
        pass
print(socket.inet_ntoa(answer[-4:]))
"""

DATAGRAMS = """
import socket
own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
own.bind(("127.0.0.1", 8124))
own.sendto(b"to itself", ("127.0.0.1", 8124))
own.sendto(b"to nobody", ("127.0.0.1", 8125))
"""

NO_IPV6 = """
#include <errno.h>
#include <sys/socket.h>
int __real_socket(int, int, int);
int __wrap_socket(int family, int type, int protocol) {
    return family == AF_INET6 ? (errno = EAFNOSUPPORT, -1) : __real_socket(family, type, protocol);
}
"""


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    program = tmp_path_factory.mktemp("init") / "init"
    flags = "-g", "-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    command = ["cc", *flags, f"-I{IMAGES}", *IMAGES.glob("init/*.c"), "-o", program]
    built = subprocess.run(command, capture_output=True, text=True)
    if built.returncode and "san" in built.stderr:
        pytest.skip("the C compiler has no sanitizers")
    assert built.returncode == 0, built.stderr
    return program


@contextlib.contextmanager
def running(program, folder, groups=None):
    """Gives the control socket. The init must end by its own will, with no sanitizer's report."""
    folder.mkdir()
    command = ["bwrap", "--unshare-all", "--as-pid-1", "--new-session", "--die-with-parent"]
    command += ["--cap-add", "ALL", "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
    for path, target in system_links().items():
        command += ["--symlink", target, path]
    command += ["--size", "9000000", "--tmpfs", "/tmp"]
    command += ["--ro-bind", program, INIT, "--ro-bind", folder, "/.sandbox/run"]
    with (
        listen_at(folder / "control.sock", socket.SOCK_STREAM) as listener,
        listen_at(folder / "proxy.sock", socket.SOCK_SEQPACKET),
        subprocess.Popen(
            [*command, INIT],
            stderr=subprocess.PIPE,
            text=True,
            env={"PATH": os.environ["PATH"]},
            extra_groups=groups,
        ) as init,
    ):
        try:
            listener.settimeout(30)
            with listener.accept()[0] as control:
                control.settimeout(60)
                yield control
            said = init.communicate(timeout=30)[1]
        finally:
            init.kill()
    assert (
        init.returncode in (0, 125) and "Sanitizer" not in said and "runtime error" not in said
    ), said


def frame(line, data=b""):
    return (len(line) + 1 + len(data)).to_bytes(4, "little") + line + b"\n" + data


def run_frame(*command, clock=0):
    strings = ["00" * 32, "/tmp", "/tmp", *command, "HOME=/tmp"]
    line = f"run {len(command)} 1 {clock} 16 {256 << 20} 18 0"
    return frame(line.encode(), "".join(f"{text}\0" for text in strings).encode())


def frames(control):
    with control.makefile("rb") as stream, contextlib.suppress(ConnectionResetError):
        while size := stream.read(4):
            line, _, data = stream.read(int.from_bytes(size, "little")).partition(b"\n")
            yield line.split(), data


def test_control_frames(sanitized, tmp_path):
    chance, answers = random.Random(1), set()
    for number in range(25 * SCALE):
        start = run_frame("/bin/sleep", "5", clock=chance.choice(NUMBERS))
        sent = [start] * chance.randrange(2)
        for _ in range(40):
            line = (
                f"{chance.choice(VERBS.split())} {chance.choice(NUMBERS)} {chance.choice(NUMBERS)}"
            )
            whole = line.encode() + b"\n" + chance.choice(DATA)
            sent.append(frame(mangled(whole, chance) if chance.random() < 0.3 else whole))
        sent.append(chance.choice([frame(mangled(start[4:], chance)), mangled(sent[-1], chance)]))
        with running(sanitized, tmp_path / str(number)) as control:
            with contextlib.suppress(ConnectionError):
                control.sendall(b"".join(sent))
                control.shutdown(socket.SHUT_WR)
            answers |= {words[0] for words, _ in frames(control)}
    assert answers >= {b"started", b"exit", b"file", b"put", b"reset", b"skipped", b"fatal"}


def test_dns_packets(sanitized, tmp_path):
    chance, names, output = random.Random(2), [], b""

    def query():
        sizes = chance.choices([1, 5, 61, 62, 63], k=chance.randint(1, 8))
        name = b"".join(bytes([size]) + b"a" * size for size in sizes)
        return (
            b"id\1\0\0\1\0\0\0\0\0\0" + name + b"\0\0" + chance.choice([b"\1", b"\x1c"]) + b"\0\1"
        )

    packets = [mangled(query(), chance)[:2000] for _ in range(1500 * SCALE)]
    with running(sanitized, tmp_path / "run") as control:
        control.sendall(run_frame("/usr/bin/python3", "-c", SENDER))
        text = "".join(f"{packet.hex()}\n" for packet in [b"", *packets])
        control.sendall(frame(b"input", text.encode()) + frame(b"input-end"))
        for words, data in frames(control):
            if words[0] == b"resolve":
                names.append(data)
                control.sendall(frame(b"resolved %s 0" % words[1]))
            elif words[0] == b"output":
                output += data
            elif words[0] == b"exit":
                break
    assert output == b"127.77.0.1\n"
    assert len(set(names)) > 50 and all(len(name) < 256 and name.isascii() for name in names)


def until(control, *verbs):
    told = []
    for words, data in frames(control):
        told.append((words, data))
        if words[0] in verbs:
            break
    return told


def test_a_tools_file_that_does_not_fit_is_an_error(sanitized, tmp_path):
    with running(sanitized, tmp_path / "run") as control:
        control.sendall(frame(b"put %d 420" % 0o100000, b"/tmp/large\0" + bytes(10_000_000)))
        words, message = until(control, b"put", b"fatal")[-1]
    assert (words, message) == ([b"fatal"], b"writing a tool's file: No space left on device")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may choose its groups")
def test_limits_hold_for_a_user_with_many_groups(sanitized, tmp_path):
    with running(sanitized, tmp_path / "run", groups=range(10_000, 11_000)) as control:
        control.sendall(run_frame("/bin/sh", "-c", "for n in $(seq 20); do sleep 9 & done; wait"))
        words, _ = until(control, b"exit")[-1]
    assert words[-1] == b"processes"


def test_a_datagram_is_reported_on_a_kernel_without_ipv6(tmp_path):
    (tmp_path / "no_ipv6.c").write_text(NO_IPV6)
    sources = [*IMAGES.glob("init/*.c"), tmp_path / "no_ipv6.c"]
    flags = "-D_GNU_SOURCE", f"-I{IMAGES}", "-Wl,--wrap=socket"
    subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "init"], check=True)
    with running(tmp_path / "init", tmp_path / "run") as control:
        control.sendall(run_frame("/usr/bin/python3", "-c", DATAGRAMS))
        told = until(control, b"exit")
    assert [words[2:] for words, _ in told if words[0] == b"blocked"] == [[b"udp", b"8125"]]
