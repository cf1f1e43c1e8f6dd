"""Finds e-mail addresses, phone numbers and card numbers, and gives each a pseudonym.

Invariants:
- A pseudonym has the shape of its value and, but for a short address, its length. So an agent
  that parses, checks or pads it behaves in a replay as it did.
- A pseudonym is never taken for a real value, because a replayed agent sends it again.
- Each search takes linear time.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence

from replay_mocks.codecs import lazy
from replay_runner.trace.redaction.spellings import cased_like, readings
from replay_runner.trace.redaction.sqlite_cells import texts_in
from replay_runner.trace.redaction.vault import Vault

_DOMAIN = lazy.compile(rb"@(?:(?:[A-Za-z0-9-]|[\xc3-\xc5][\x80-\xbf]){1,63}+\.){1,8}[A-Za-z]{2,}+")
# Read backwards from the @, so the bytes of an accented letter are swapped too.
_LOCAL_PART = lazy.compile(rb"(?:[\w+.-]|'(?=\w\w?(?![\w']))|[\x80-\xbf][\xc3-\xc5])++")
_USER_IN_URL = lazy.compile(rb"://[^\s/@\"'<>?#]*+\Z")
_LONGEST_LOCAL_PART = 128
_PRIVATE_DOMAINS = {"test", "example", "invalid", "local", "localhost", "internal", "corp", "lan"}
_OUR_DOMAINS = b"@anon.zz", b"@x.zz"  # ISO 3166 leaves ZZ to users, so it is no top-level domain
_SHORTEST_NAME = 6

_PHONE = lazy.compile(
    rb"(?=[+(2-9])(?:"
    rb"(?<![A-Za-z0-9+/])\+(?:1(?:[ .-]?\(?\d\)?){10}|[2-9]\d{7,14}"
    rb"|[2-9](?:[ .-]?\(?\d\)?){7,12})"
    rb"|(?<![\w+/.-])(?:\([2-9]\d\d\) ?[2-9]\d\d[ .-]|[2-9]\d\d([.-])[2-9]\d\d\1)\d{4}"
    rb"|(?<=\b1-)[2-9]\d\d-[2-9]\d\d-\d{4}"
    rb")(?![\w/]|[.:-]\d)"
)
_NOT_A_PHONE = lazy.compile(rb"\+\d++\.\d++|.*\d{4}-\d\d-\d\d")
_HIDDEN_DIGITS = 7

_CARD = lazy.compile(
    rb"[2-6](?<![\w-].)(?<!\d\..)\d{3}"
    rb"(?:\d{9,15}+|([ -])\d{4}\1\d{4}\1\d{4}|([ -])\d{6}\2\d{4,5}+)(?!\w|[.-]\d)"
)
# Visa, Mastercard, American Express, Diners Club, JCB, Discover and UnionPay.
_ISSUED = lazy.compile(
    rb"4(?:\d{12}|\d{15})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}"
    rb"|(?:35|6[0245])\d{14}"
)
_OUR_ISSUER = b"9999"


def _digits(text: bytes) -> bytes:
    return re.sub(rb"\D", b"", text)


def _with_digits(layout: bytes, digits: bytes) -> bytes:
    source = iter(digits)
    return re.sub(rb"\d", lambda _: bytes([next(source)]), layout)


def _passes_luhn(digits: bytes) -> bool:
    doubled = ((digit - ord("0")) * (1 + place % 2) for place, digit in enumerate(digits[::-1]))
    return sum(sum(divmod(value, 10)) for value in doubled) % 10 == 0


@functools.cache
def _top_level_domains() -> set[str]:
    from publicsuffix2 import PublicSuffixList

    return {suffix.rpartition(".")[2] for suffix in PublicSuffixList().tlds} | _PRIVATE_DOMAINS


def _addresses(data: bytes) -> Iterator[bytes]:
    for found in _DOMAIN.finditer(data):
        before = data[max(found.start() - _LONGEST_LOCAL_PART, 0) : found.start()]
        local = _LOCAL_PART.match(before[::-1])
        name = local[0][::-1].lstrip(b"+.-") if local else b""
        if re.search(rb"\x1b\[[\d;]*\Z", before[: -len(name) or None]):  # a terminal's colour
            name = re.sub(rb"\A\d*m", b"", name)
        domain = found[0]
        # A sentence may follow the full stop with no space.
        while (
            b"." in domain
            and domain.rpartition(b".")[2].lower().decode() not in _top_level_domains()
        ):
            domain = domain.rpartition(b".")[0]
        if found[0].lower().startswith(_OUR_DOMAINS) or _USER_IN_URL.search(before):
            continue
        if name not in (b"", b"git") and b"." in domain:
            yield name + domain


def _phones(data: bytes) -> Iterator[bytes]:
    for found in _PHONE.finditer(data):
        if not _NOT_A_PHONE.fullmatch(number := found[0].rstrip(b")")):
            yield number


def _cards(data: bytes) -> Iterator[bytes]:
    for found in _CARD.finditer(data):
        if _ISSUED.fullmatch(digits := _digits(found[0])) and _passes_luhn(digits):
            yield found[0]


class Pseudonyms:
    def __init__(self, vault: Vault, salt: bytes, kinds: Sequence[str]) -> None:
        self._vault, self._salt = vault, salt
        handlers = {
            "email": (_addresses, self._hide_address),
            "phone": (_phones, self._hide_phone),
            "card": (_cards, self._hide_card),
        }
        self._handlers: list[tuple[Callable[[bytes], Iterator[bytes]], Callable[[bytes], None]]]
        self._handlers = [handlers[kind] for kind in kinds]

    def scan(self, data: bytes) -> None:
        """Adds what it finds to the vault's replacements."""
        for reading in sorted(readings(texts_in(data) or data)) if self._handlers else ():
            for find, hide in self._handlers:
                for value in find(reading):
                    if value not in self._vault.replacements:
                        hide(value)

    def _drawn(self, value: bytes, alphabet: bytes, length: int) -> bytes:
        stream = hashlib.shake_256(self._salt + value).digest(length)
        return bytes(alphabet[byte % len(alphabet)] for byte in stream)

    def _hide_address(self, address: bytes) -> None:
        domain = _OUR_DOMAINS[len(address) < len(_OUR_DOMAINS[0]) + _SHORTEST_NAME]
        length = max(len(address) - len(domain), _SHORTEST_NAME)
        name = self._drawn(address.lower(), b"bcdfghjklmnpqrstvwxz", length)
        self._vault.add_pair(address, cased_like(address, name + domain))

    def _hide_phone(self, number: bytes) -> None:
        """Replaces a phone number by its last ten digits' pseudonym, the same with or without its country."""
        digits = _digits(number)
        if self._vault.is_kept(b"phone " + digits[-10:]):
            return
        drawn = self._drawn(digits[-10:], b"23456789", _HIDDEN_DIGITS)
        hidden = digits[:-_HIDDEN_DIGITS] + drawn
        # No range of numbers is free in every country, so ours are remembered instead.
        self._vault.keep(b"phone " + hidden[-10:])
        self._vault.add_pair(number, _with_digits(number, hidden))
        if len(digits) >= 10:
            self._vault.add_pair(digits[-10:], hidden[-10:])

    def _hide_card(self, number: bytes) -> None:
        """Replaces a card number. The last four digits stay, as on a receipt, and the check digit fits."""
        digits = _digits(number)
        start = _OUR_ISSUER + self._drawn(digits, b"0123456789", len(digits) - 9)
        hidden = next(
            filter(_passes_luhn, (b"%b%d%b" % (start, n, digits[-4:]) for n in range(10)))
        )
        self._vault.add_pair(number, _with_digits(number, hidden))
        self._vault.add_pair(digits, hidden)
