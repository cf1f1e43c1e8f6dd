"""Seeded damage to bytes. FUZZ_SCALE multiplies the number of tries."""

import os

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
_TOKENS = (
    b"\0", b"\xff" * 4, b"\xff" * 8, b"\n", b"\r\n", b"\r\n\r\n", b'"', b"'", b"\\", b"[", b"{", b"-1",
    b"\\ud800", b"\xed\xa0\x80", b"1e999", b"NaN", b"null", b"9" * 5000, b"[" * 3000, b"\xc0\x0c",
)  # fmt: skip


def mangled(data, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(data))
        end = start + chance.choice((0, 1, 1, 4, 20, len(data)))
        new = chance.choice(
            (b"", chance.randbytes(end - start), chance.choice(_TOKENS), data[start:end] * 2)
        )
        data = data[:start] + new + data[end:]
    return data
