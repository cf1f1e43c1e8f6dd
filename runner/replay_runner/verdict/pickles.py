"""Reads the values in a pickle without loading it, so that none of its code runs."""

import pickletools

_FIRST_BYTES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_LARGEST = 16 << 20


def as_text(data: bytes) -> str | None:
    """Returns one line for each value or instruction, or None unless the data is exactly one pickle."""
    if not (data.startswith(_FIRST_BYTES) and data.endswith(b".") and len(data) <= _LARGEST):
        return None
    lines, end, name = [], None, ""
    try:
        for instruction, value, end in pickletools.genops(data):  # noqa: B007
            # A value's instruction and its frame go by its length, which a tolerated value may change.
            is_value = bool(instruction.stack_after) and not instruction.stack_before
            if is_value and value is not None and "GET" not in instruction.name:
                # A duration is known by the name before it.
                kind = (
                    name if name and isinstance(value, float) else instruction.stack_after[0].name
                )
                lines.append(f"{kind} {value!r}")
                name = f"{value}:" if isinstance(value, str) and value.isidentifier() else ""
            elif instruction.name != "FRAME":
                lines.append(f"{instruction.name} {'' if value is None else value}")
    except ValueError:
        return None
    return "\n".join(lines) if end == len(data) - 1 else None
