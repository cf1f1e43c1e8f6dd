"""Agent runs that were kept as spans: what was said, without the wire."""
