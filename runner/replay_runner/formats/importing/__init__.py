"""Turns other tools' recordings, and our own bundles, into traces."""
