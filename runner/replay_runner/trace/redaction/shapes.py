"""Describes what a secret looks like, and makes another text that looks the same.

A shape such as `sk-proj-{m48}` has literal text, and runs of an alphabet and a length. Only a key
that was generated shows its prefix and its parts. A password shows its length and its kinds of
characters, and a short one not even its length.
"""

import hashlib
import re
import string

from replay_runner.trace.redaction import key_shapes, values

_LETTERS_AND_DIGITS = string.ascii_letters + string.digits
# Each is safe in a URL, in JSON and in a shell, so that one spelling fits every place.
_ALPHABETS = {
    "d": "123456789",
    "h": "0123456789abcdef",
    "H": "0123456789ABCDEF",
    "a": string.ascii_lowercase,
    "l": string.ascii_lowercase + string.digits,
    "U": string.ascii_uppercase + "234567",  # also valid as base32
    "m": _LETTERS_AND_DIGITS,
    "p": _LETTERS_AND_DIGITS,
}
_FITS = {
    "d": rb"\d++", "a": rb"[a-z]{1,23}+", "h": rb"[0-9a-f]++", "H": rb"[0-9A-F]++",
    "l": rb"[a-z0-9]++", "U": rb"[A-Z0-9]++",
}  # fmt: skip
_PASSWORD_START = "Aa1!"
"""Satisfies the usual rules for a password."""
_RUN = re.compile(r"\{([dhHalUmp])(\d{1,5})\}")
_WORDS_IN_FRONT = re.compile(rb"(?:[a-z]{2,10}+\d{0,2}+[_-]){1,4}")
_SEPARATOR = re.compile(rb"([:.|]|=++\Z)")
_LONGEST = 65536
# A stand-in is replaced wherever it occurs, so it must not occur by chance.
_LEAST_LETTERS, _LEAST_DIGITS = 8, 12


def _alphabet(text: bytes) -> str:
    return next((name for name, fits in _FITS.items() if re.fullmatch(fits, text)), "m")


def _run(text: bytes, alphabet: str = "") -> str:
    return f"{{{alphabet or _alphabet(text)}{len(text)}}}" if text else ""


def describe(secret: bytes) -> str:
    secret = secret[:_LONGEST]
    if values.is_uuid(secret):
        return "{h8}-{h4}-4{h3}-a{h3}-{h12}"
    prefix = key_shapes.public_prefix(secret)
    if (
        not prefix
        and (words := _WORDS_IN_FRONT.match(secret))
        and _is_random(secret[words.end() :])
    ):
        prefix = words[0]
    rest = secret[len(prefix) :]
    is_one_word = len(rest) >= 16 and re.fullmatch(rb"[\w+/=:.|~-]++", rest)
    if is_one_word and (prefix or any(map(_is_random, _SEPARATOR.split(rest)))):
        parts = _SEPARATOR.split(rest)
        runs = (part.decode() if index % 2 else _run(part) for index, part in enumerate(parts))
        return prefix.decode() + "".join(runs)
    alphabet = _alphabet(rest) if rest.isalnum() else "m" if prefix else "p"
    least = _LEAST_DIGITS if alphabet == "d" else _LEAST_LETTERS
    alphabet = "l" if alphabet == "h" else alphabet
    return prefix.decode() + _run(rest.ljust(least), alphabet)


def _is_random(text: bytes) -> bool:
    """Whether a text looks random. A passphrase such as `correct-horse-battery-9` does not."""
    has_words = re.search(rb"[A-Za-z][a-z]{2}[_-][A-Za-z][a-z]{3}", text[:24])
    return len(text) >= 16 and values.looks_generated(text) and not has_words


def make(placeholder: bytes, shape: str) -> bytes:
    """Returns the stand-in, which depends on nothing else. Raises ValueError for no shape."""
    runs = _RUN.findall(shape)
    total = sum(int(length) for _, length in runs)
    if not _LEAST_LETTERS <= total <= _LONGEST or not shape.isascii():
        raise ValueError(shape)
    drawn = iter(hashlib.shake_256(placeholder).digest(total))

    def text(run: re.Match[str]) -> str:
        name, length = run[1], int(run[2])
        alphabet = _ALPHABETS[name]
        letters = "".join(alphabet[next(drawn) % len(alphabet)] for _ in range(length))
        if name == "p":
            return (letters[:4] + _PASSWORD_START + letters[8:])[:length]
        # Strict decoders of base64 want the bits that are left over to be zero.
        return letters[:-1] + "A" if name == "m" and length >= 16 else letters

    return _RUN.sub(text, shape).encode()


def is_guessable(shape: str) -> bool:
    """Whether a person may have chosen the secret, or it is short enough to try every value."""
    runs = _RUN.findall(shape)
    is_a_key = len(runs) > 1 or not shape.removeprefix("number ").startswith("{")
    random = sum(int(length) for name, length in runs if name not in "adp")
    return bool(runs) and random < (16 if is_a_key else 24)
