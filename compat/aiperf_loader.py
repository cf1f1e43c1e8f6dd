"""Prints what AIPerf makes of a Mooncake file. It runs in AIPerf's own environment."""

import json
import sys
from pathlib import Path
from unittest.mock import Mock

from aiperf.dataset.loader.mooncake_trace import MooncakeTraceDatasetLoader

path = Path(sys.argv[1])
rows = [json.loads(line) for line in path.read_text().splitlines()]
# Only rows that give a length in place of messages need the generator and its tokenizer.
loader = MooncakeTraceDatasetLoader(filename=path, prompt_generator=Mock())
conversations = loader.convert_to_conversations(loader.load_dataset())
found = {
    "detected": all(loader.can_load(row) for row in rows),
    "sessions": [[turn.model_dump() for turn in each.turns] for each in conversations],
}
print(json.dumps(found, default=str))
