"""Traces in and out: the formats of other tools, and our own bundles."""
