"""Replays many traces, and sorts the failures by cause."""
