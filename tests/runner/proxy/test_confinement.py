import json
import socket
import subprocess
import sys

import pytest

PROBE = """
import errno, json, socket, subprocess, sys, threading
from replay_runner.proxy.confinement import deny_network

address, made_before, found = ("127.0.0.1", int(sys.argv[1])), socket.socket(), {}
if sys.argv[2] == "confined":
    deny_network()

def attempt(name, action):
    try:
        action()
        found[name] = "worked"
    except OSError as error:
        found[name] = errno.errorcode[error.errno]

attempt("tcp", lambda: socket.create_connection(address).close())
attempt("udp", lambda: socket.socket(type=socket.SOCK_DGRAM).close())
attempt("unix", lambda: socket.socket(socket.AF_UNIX).close())
attempt("older socket", lambda: made_before.connect(address))
attempt("program", lambda: subprocess.run(["/bin/true"]))
thread = threading.Thread(target=attempt, args=["thread", lambda: socket.socket().close()])
thread.start()
thread.join()
print(json.dumps(found))
"""


@pytest.mark.parametrize(("mode", "outcome"), [("confined", "EACCES"), ("free", "worked")])
def test_the_kernel_denies_every_way_to_a_new_connection(mode, outcome):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        found = json.loads(subprocess.check_output([sys.executable, "-c", PROBE, port, mode]))
        assert list(found.values()) == [outcome] * 6, found
        listener.setblocking(False)
        if mode == "confined":
            with pytest.raises(BlockingIOError):
                listener.accept()
        else:
            listener.accept()[0].close()
