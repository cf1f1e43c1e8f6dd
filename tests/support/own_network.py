"""Runs an agent bare and then recorded, and checks that it says the same."""

import subprocess
import textwrap


def bare_then_recorded(project, *command, wrapper=()):
    bare = subprocess.run(
        [*wrapper, *command], cwd=project.root, env=project.env, timeout=100,
        stdin=subprocess.DEVNULL, capture_output=True, text=True,
    )  # fmt: skip
    assert bare.returncode == 0, bare.stderr
    recording = project.record(*command, wrapper=wrapper)
    assert recording.stdout == bare.stdout
    return recording


def python_both_ways(project, source, wrapper=()):
    project.add_agent("web.py")
    project.write("agent.py", "from web import *\nimport socket, ssl\n" + textwrap.dedent(source))
    return bare_then_recorded(project, "python", "agent.py", wrapper=wrapper)


def connections(project):
    return [(e["address"], e["protocol"], e["outcome"]) for e in project.events("connection")]
