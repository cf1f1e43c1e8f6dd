"""Turns the agent's own interpreter into a template, from which each replay is forked.

The agent's command is started with this package on PYTHONPATH, so Python imports it as it starts.
The template never returns from that import. Each fork does, and Python then runs the agent's script
as it would have. This package runs on the agent's Python, which may be as old as 3.9.
"""

import os
import sys


def _start() -> None:
    loaded_by_python = set(sys.modules)
    from .hiding import Modules

    modules = Modules(loaded_by_python)
    modules.watch()  # first, since the template's own imports must be hidden too
    from . import template

    template.serve(loaded_by_python, modules)


if __name__ == "sitecustomize":
    try:
        _start()
    except BaseException as error:  # Python would print it, and go on to run the agent
        os.write(2, f"\n{error or type(error).__name__}\n".encode(errors="replace"))
        os._exit(1)
