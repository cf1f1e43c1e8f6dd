"""Finds the values in the answers of secret managers, whose fields have no telling names.

That is Azure's Key Vault, Google's Secret Manager and HashiCorp's Vault.
"""

import re
from collections.abc import Iterator

from replay_runner.trace.redaction import encoded, labelled, linear, values

_AROUND = 32768
_FIELD = re.compile(rb'(\\*+)"(value|data|dataCrc32c)\1": ?\1"((?:(?!\1")(?:[^\\]|\\++.))++)\1"')
_IN_VAULT = re.compile(rb'\\*+": ?\\*+"([^"\\\s]{8,512}+)\\*+"')
# The name of a secret's version, or the lease that comes before Vault's data.
_SIGNS = (
    rb'"(?:id|name)\\*": ?\\*"[^" ]*/secrets\\*/[\w-]+\\*/(?:versions\\*/\d+|[0-9a-f]{32})'
    rb'|("lease_duration\\*": ?\d+,(?:\s|\\+n)*\\*"data\\*": ?\{)'
)


def in_fields(data: bytes) -> Iterator[bytes]:
    """Yields the values of a document that is known to hold a secret."""
    for escape, name, spelled in _FIELD.findall(data):
        value = labelled.unescaped(spelled, (len(escape) + 1).bit_length())
        if plain := encoded.decoded(value) if name == b"data" else value:
            yield plain.strip()


def find(data: bytes) -> Iterator[bytes]:
    done = 0
    for found in linear.cached(_SIGNS).finditer(data):
        if found.groups()[0]:
            inside = data[found.end() : found.end() + _AROUND].partition(b"}")[0]
            yield from filter(values.is_made_up, _IN_VAULT.findall(inside))
        else:
            # The secret's own object, since the text around it may have a `value` too.
            start = data.rfind(b"{", max(found.start() - _AROUND, done), found.start())
            done = next(re.finditer(rb"\}|\Z", data[found.end() : found.end() + _AROUND])).end()
            done += found.end()
            yield from in_fields(data[start if start >= 0 else found.start() : done])
