"""A trace as one file: a zip archive of its folder. docs/import.md has the format."""

import re

from replay_mocks.exchange import Model
from replay_runner.trace import chain, snapshot

FORMAT = 1
LABEL_FILE = "bundle.json"
TRACE_FILES = (chain.HEADER_FILE, chain.CHAIN_FILE, chain.PACK_FILE, chain.SEAL_FILE)
OBJECT = re.compile(rf"{snapshot.FOLDER}/[0-9a-f]{{64}}")


class Label(Model):
    replay_bundle: int
    min_reader: int
