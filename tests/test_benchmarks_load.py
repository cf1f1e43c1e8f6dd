import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_benchmark_can_be_imported():
    names = [f"bench.{path.stem}" for path in ROOT.glob("bench/[!_]*.py")]
    assert "bench.flags" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=ROOT, check=True)
