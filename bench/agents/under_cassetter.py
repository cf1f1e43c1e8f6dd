"""under_cassetter.py FOLDER MODE SCRIPT ARGUMENT...: runs the script once for each argument, in this process.

Each run has a cassette of its own, as the tests of one pytest process do.
"""

import runpy
import sys

import cassetter

folder, mode, script, *arguments = sys.argv[1:]
for argument in arguments:
    sys.argv = [script, argument]
    with cassetter.use_cassette(f"{folder}/{argument}.yaml", record_mode=mode):
        runpy.run_path(script, run_name="__main__")
