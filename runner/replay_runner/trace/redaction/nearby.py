"""Finds a value that is plainly a credential a little after a telling name, in any syntax.

`labelled` takes any value, and so needs to know the syntax. This takes only what looks made up, as
in `define('DB_PASSWORD', '…')`, a Kubernetes variable, SQL, a table or coloured output.
"""

import re
from collections.abc import Iterator

from replay_runner.trace.redaction import encoded, fields, labelled, linear, names, values

_NAME = (
    rb"((?i:pass(?:w(?:or)?d|phrase)?|secret|token|keys?|authorization|identified by"
    rb"""|cookie: [\w.-]{1,40}=|;jsessionid|auth=\(\\*["'][^"']{1,40}["']"""
    rb"""|keyName\\*": ?\\*"(?:key|kerb)\d\\*",(?:\s|\\+n)*\\*"permissions\\*": ?\\*"\w+"""
    rb"""|keyName\\*": ?\\*"(?:key|kerb)\d))"""
)
_BREAK = rb"(?:\r?\n|\\+[rn])[ \t]*"
_GAP = (
    rb"""(?:[ \t"'`:=,(\[\]*|?]|\\+["'t]|(?:\x1b|\\+u001b)\[[\d;]*m|\b(?i:str|bearer|is)\b"""
    rb"""|(?:%b)?\\*["']?\b(?i:value)\b|(?i:type)\\*":[ ]?\\*"\w+|[>|]-?%b"""
    rb"""|</(?:key|name)>(?:%b)?<(?:string|value)>)"""
) % (_BREAK, _BREAK, _BREAK)
_VALUE = rb"""([A-Za-z0-9][^\x00-\x20"'`\\<>|,;(){}\[\]]{7,})"""
_PROGRAMS = rb"\b(?:mysql|mariadb|sshpass|mongo|(?:redis|valkey)-cli|sqlcmd|curl)[\w-]* "
_LONGEST_COMMAND = _LONGEST_VALUE = 600
_LONGEST_GAP = 120
_OF_KUBERNETES = rb"""\bkind\\*"?: ?\\*"?Secret\b"""
_ANY_SIGN = b"%b(%b*)%b|(%b)|(%b)" % (_NAME, _GAP, _VALUE, _PROGRAMS, _OF_KUBERNETES)
_IN_SECRET = re.compile(rb""": ?\\*+"?([A-Za-z0-9+/]{10,}+={0,2})(?=[\s\\"]|\Z)""")
_NAME_IN_CODE = re.compile(rb"(?:Key|Token|Password)\Z|:")
_SIZE_OF_SECRET = 4096


def _in_kubernetes_secret(data: bytes, at: int) -> Iterator[bytes]:
    for text in _IN_SECRET.findall(data, max(at - _SIZE_OF_SECRET, 0), at + _SIZE_OF_SECRET):
        if re.fullmatch(rb"[ -~\n]{8,}", plain := encoded.decoded(text, strict=False)):
            yield plain.strip()


def find(data: bytes, text: labelled.Text) -> Iterator[tuple[str, bytes]]:
    """Yields each secret, after its name."""
    at = 0
    while text != "unlabelled" and (found := linear.cached(_ANY_SIGN).search(data, at)):
        ending, gap, value, program, _ = found.groups()
        if ending and (len(value) > _LONGEST_VALUE or len(gap) > _LONGEST_GAP):
            at = found.end()
            continue
        if not ending:
            at = found.end()
            command = data[found.start() : found.start() + _LONGEST_COMMAND]
            options = (field.value for field in fields.in_options(command))
            secrets = options if program else _in_kubernetes_secret(data, at)
            yield from (("password", each) for each in secrets if not values.is_plain(each))
            continue
        name, value, at = (
            labelled.name_ending_at(data, found.start(), ending),
            re.split(rb"&\w++=", value)[0].rstrip(b".:"),
            found.end(1),
        )
        is_telling = names.is_certain(name) or name.endswith(("requirepass", "_TOKEN"))
        is_telling = (is_telling and name.lower() != "token") or not ending.isalpha()
        is_apart = gap not in (b"", b":") or ending.endswith(b"=")
        is_a_call = data.startswith(b"(", found.end())
        is_a_name = not gap.endswith((b'"', b"'")) and _NAME_IN_CODE.search(value)
        is_in_code = labelled.is_in_code(data, at, text) and not gap.endswith(
            (b'"', b"'", b"earer ")
        )
        if (
            is_telling
            and is_apart
            and values.is_made_up(value)
            and not (is_a_call or is_a_name or is_in_code)
        ):
            at = found.end()
            yield name, value
