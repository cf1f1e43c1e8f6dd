"""Keeps a git repository in a trace, restores it for a replay, and reads what a run did to it."""
