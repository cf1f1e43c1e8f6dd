"""Fails unless auditwheel finds a wheel fit for the manylinux tag in its name. See check-package."""

import re
import subprocess
import sys


def glibc_in(text: str) -> tuple[int, ...]:
    found = re.search(r"manylinux_(\d+)_(\d+)", text)
    assert found, f"no manylinux tag in: {text}"
    return tuple(map(int, found.groups()))


wheel = sys.argv[1]
said = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
verdict = re.search(r'platform tag: "(\w+)"', " ".join(said.split()))
assert verdict and glibc_in(verdict[1]) <= glibc_in(wheel), said
