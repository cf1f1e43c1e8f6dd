"""`replay-run --watch`"""

import re
import signal

from replay_runner.trace.store import Store


def test_each_save_is_replayed_and_a_lost_import_is_not_hidden(project, server, backend):
    project.record_python("import decimal\nprint(chat('Hello'), decimal.Decimal(1))")
    server.requests.clear()
    with project.start("run", "--watch", "--backend", backend, program="replay-run") as process:

        def verdict():
            lines = iter(process.stdout.readline, "")
            found = next(filter(None, (re.match(r"([A-Z]{8,}) .* → (\w+)", n) for n in lines)))
            next(line for line in iter(process.stderr.readline, "") if "waiting for" in line)
            return found[1], Store(project.store).open(found[2]).run.forked

        try:
            assert verdict() == ("REPRODUCED", True)
            project.edit("agent.py", "Hello", "Goodbye")
            assert verdict() == ("DIVERGED", True)
            project.edit("agent.py", "'Goodbye'", "'Hello")
            assert verdict()[0] == "DIVERGED"
            project.write("replay.toml", "[sandbox")
            assert "replay.toml" in process.stderr.readline()
            project.edit("agent.py", "'Hello", "'Hello'")
            assert "replay.toml" in process.stderr.readline()
            project.write("replay.toml", "")
            assert verdict() == ("REPRODUCED", True)
            project.edit("agent.py", "import decimal", "")
            assert verdict()[0] == "DIVERGED"
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    assert process.returncode == 130 and not server.requests
