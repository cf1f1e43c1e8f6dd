"""Replays a trace with one thing changed."""
