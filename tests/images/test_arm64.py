"""The C parts, built for arm64 with Debian's cross compiler."""

import runpy
import shutil
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

HOOK = Path(__file__).parents[2] / "images/build_hook.py"
COMPILER = "aarch64-linux-gnu-gcc"
MUSL = next(Path("/lib").glob("ld-musl-*.so.1"), None)


def symbols(path, *, defined):
    with path.open("rb") as file:
        return {
            symbol.name
            for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
            if (symbol["st_shndx"] != "SHN_UNDEF") == defined
            and (defined or symbol["st_info"]["bind"] == "STB_GLOBAL")
        }


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which(COMPILER) and MUSL), reason="run scripts/setup --dev")
def test_both_parts_build_and_the_library_needs_nothing_that_musl_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", COMPILER)
    hook = runpy.run_path(str(HOOK), run_name="build_hook")
    assert hook["build"](tmp_path) == "manylinux_2_17_aarch64"
    for name in ("init", "preload.so"):
        with (tmp_path / name).open("rb") as file:
            assert ELFFile(file).get_machine_arch() == "AArch64"
    needed = symbols(tmp_path / "preload.so", defined=False)
    assert "mmap" in needed and needed - symbols(MUSL, defined=True) == set()
