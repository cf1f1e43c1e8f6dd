"""The trial of real coding agents: each fixes a failing test and commits."""
