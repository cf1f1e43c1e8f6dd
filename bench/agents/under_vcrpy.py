"""under_vcrpy.py CASSETTE MODE SCRIPT ARGUMENT...: runs the script with vcrpy's defaults."""

import runpy
import sys

import vcr

cassette, mode, *sys.argv = sys.argv[1:]
with vcr.use_cassette(cassette, record_mode=mode):
    runpy.run_path(sys.argv[0], run_name="__main__")
