"""The gateway's numbers, in Prometheus's text format."""

from collections import Counter
from collections.abc import Mapping

_COUNTERS = {
    "requests_total": ("route", "Requests forwarded, by base_url, proxy or inbound."),
    "refused_total": ("status", "Requests refused."),
    "upstream_errors_total": ("", "Requests whose server could not be reached, or broke off."),
    "unlabelled_total": ("", "Requests that had no run id and no traceparent."),
    "episodes_total": ("outcome", "Episodes ended: kept, discarded, or lost with no trace."),
    "failed_episodes_total": ("", "Episodes that failed, kept or not."),
    "gaps_total": ("", "Episodes of which a part was not recorded."),
}
_GAUGES = {
    "open_episodes": "Episodes that have not ended.",
    "backlog_bytes": "Traffic that waits to be written.",
    "recording": "1 while traces are being written, 0 while that fails.",
}
_PREFIX = "replay_gateway_"


class Metrics:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in _COUNTERS}

    def count(self, name: str, label: str = "") -> None:
        self._counts[name][label] += 1

    def render(self, gauges: Mapping[str, int]) -> str:
        lines = []
        for name, (key, meaning) in _COUNTERS.items():
            lines += [f"# HELP {_PREFIX}{name} {meaning}", f"# TYPE {_PREFIX}{name} counter"]
            counts = self._counts[name]
            if key:
                lines += (f'{_PREFIX}{name}{{{key}="{v}"}} {n}' for v, n in sorted(counts.items()))
            else:
                lines.append(f"{_PREFIX}{name} {counts['']}")
        for name, meaning in _GAUGES.items():
            lines += [f"# HELP {_PREFIX}{name} {meaning}", f"# TYPE {_PREFIX}{name} gauge"]
            lines.append(f"{_PREFIX}{name} {gauges[name]}")
        return "\n".join(lines) + "\n"
