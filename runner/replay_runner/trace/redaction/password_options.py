"""Finds the passwords that well-known programs take after a short option, as in `mysql -pSECRET`."""

import re
from collections.abc import Iterator

from replay_runner.trace.redaction.fields import Field

_OPTIONS = {
    rb"(?:mysql|mariadb)[\w-]{0,12}": rb"-p",
    rb"sshpass|login|mongo(?:sh|dump|restore|export|import)?": rb"-p ?",
    rb"(?:redis|valkey)-cli": rb"-a ",
    rb"sqlcmd|mosquitto_[ps]ub": rb"-P ?",
    rb"ldap(?:search|add|modify|delete|whoami)": rb"-w ?",
    rb"curl": rb"""(?:-[uU]|--(?:proxy-)?user) ?\\?["']?[^\s:]{0,100}+:""",
}
# The first such option counts, since `sshpass -p x ssh -p 22` has another.
_USE = re.compile(
    rb"(?<![\w-])(?:%s)" % b"|".join(
        rb"(?:%s)(?: ++[^\s;|&]{1,200}+){0,24}? ++%s" % pair for pair in _OPTIONS.items()
    )
    + rb"""(?:'([^'\n]{1,200}+)'|"([^"\n]{1,200}+)"|([^\s;|&'"\\]{1,200}+))"""
)  # fmt: skip


def passwords(text: bytes) -> Iterator[Field]:
    for found in _USE.finditer(text):
        group = found.lastindex or 0
        if not found[group].startswith((b"$", b"`", b"-")):
            yield Field("password", found[group], found.start(), *found.span(group))
