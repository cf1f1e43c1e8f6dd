"""Tries the Replay Runner that is installed beside this interpreter. See check-package."""

import contextlib
import io
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import httpx

from replay_runner.sandbox.remote.image import build_context

REPLAY = Path(sys.executable).with_name("replay")
SITE = Path(sysconfig.get_path("purelib"))


def replay(*arguments: str, status: int = 0) -> str:
    done = subprocess.run([REPLAY, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, f"replay {arguments}:\n{done.stdout}{done.stderr}"
    return done.stdout


def check_files(listing: Path) -> None:
    wanted = listing.read_text().splitlines()
    wanted += [
        f"replay_runner/workflows/mock_builder/image_files/{n}"
        for n in ("Dockerfile", "compose.yaml")
    ]
    missing = [name for name in wanted if not (SITE / name).is_file()]
    assert not missing, f"not installed: {missing}"
    with tarfile.open(fileobj=io.BytesIO(build_context(with_binaries=False))) as context:
        context.extractall("context", filter="data")
    images = Path("context/replay/images")
    assert (images / "build_hook.py").exists() and (images / "init/main.c").exists()
    finding_headers = ["cc", "-MM", "-D_GNU_SOURCE", f"-I{images}", *images.glob("*/*.c")]
    subprocess.run(finding_headers, check=True, stdout=subprocess.DEVNULL)


def check_glibc_notice() -> None:
    """The init holds glibc, so its licence must be there, and the notice's way to relink must work."""
    folder = SITE / "replay_runner/sandbox"
    assert "GNU C Library, version 2." in (folder / "bin/NOTICE").read_text()
    assert "LESSER GENERAL PUBLIC LICENSE" in (folder / "bin/LGPL-2.1").read_text()
    subprocess.run([sys.executable, folder / "images/build_hook.py", "relinked"], check=True)
    assert Path("relinked/init").is_file()


def check_another_python() -> None:
    """The agent's interpreter need not be ours."""
    Path("elsewhere").mkdir()
    with contextlib.chdir("elsewhere"):
        said = replay("record", "--", "/usr/bin/python3", "-c", "import uuid; print(uuid.uuid4())")
        assert len(said) == 37 and "REPRODUCED (identical)" in replay("run", "last")


def check_player() -> None:
    with subprocess.Popen([REPLAY, "ui"], stdout=subprocess.PIPE, text=True) as player:
        try:
            assert player.stdout
            url = player.stdout.readline().strip()
            with httpx.Client(trust_env=False, follow_redirects=True) as client:
                page = client.get(url).raise_for_status()
                # The page holds its modules and styles itself.
                assert '"main.js": "data:text/javascript' in page.text and ":root" in page.text
                assert (
                    "refund"
                    in client.get(page.url.copy_with(path="/api/episodes")).raise_for_status().text
                )
        finally:
            player.terminate()


def main() -> None:
    assert os.getuid() != 0
    check_files(Path(sys.argv[1]))
    check_glibc_notice()
    check_another_python()
    said = replay("demo")
    assert "REPRODUCED (identical)" in said and "DIVERGED" in said, said
    os.chdir(shlex.split(said.rpartition(": cd ")[2])[0])
    check_player()
    assert json.loads(replay("doctor", "--json"))["ok"]


if __name__ == "__main__":
    main()
