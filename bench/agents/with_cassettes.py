"""with_cassettes.py PEER FOLDER MODE SCRIPT ARGUMENT...: runs the script once for each argument.

All runs are in this process, each with a cassette of its own, as the tests of one pytest process are.
"""

import importlib
import runpy
import sys

peer, folder, mode, script, *arguments = sys.argv[1:]
library = importlib.import_module({"vcrpy": "vcr"}.get(peer, peer))
for argument in arguments:
    sys.argv = [script, argument]
    with library.use_cassette(f"{folder}/{argument}.yaml", record_mode=mode):
        runpy.run_path(script, run_name="__main__")
