"""Writes YAML in which a change to one line of a text changes one line of the file."""

import json
import re
from typing import Any

import yaml

# YAML takes some of these for line breaks, and allows none of the others as they are.
_ODD = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_NEVER_FOLDED = 1 << 30


def _escaped(line: str) -> str:
    quoted = json.dumps(line, ensure_ascii=False)[1:-1]
    return _ODD.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)


class _Dumper(yaml.SafeDumper):
    """The emitter in Python, whose output is the same on every machine."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        self.write_indicator('"', True)
        for number, line in enumerate(re.findall(r"[^\n]*\n|[^\n]+", text) if split else [text]):
            if number:
                self.write_indicator("\\", False)
                self.write_indent()
            protection = "\\" * (number > 0 and line.startswith(" "))
            self.write_indicator(protection + _escaped(line), False)
        self.write_indicator('"', False)


def _text_node(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # A block that keeps empty lines at its end would also keep those that follow it.
    needs_quotes = _ODD.search(text) or text.endswith("\n\n") or text.startswith("\n")
    style = '"' if needs_quotes else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text_node)


def can_hold(value: Any) -> bool:
    """Whether a value has no name that is not UTF-8, and no half of a character."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeError:
        return False
    return True


def dump(value: Any) -> str:
    return yaml.dump(
        value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=_NEVER_FOLDED
    )
