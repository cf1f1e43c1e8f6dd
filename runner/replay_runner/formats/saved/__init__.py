"""Baselines as text in a project's `replays/`. docs/baselines.md has the format."""

FORMAT = 1
LABEL = "replay_baseline"
