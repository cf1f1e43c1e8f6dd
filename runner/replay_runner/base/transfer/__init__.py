"""Carries streams and files between the runner and an engine that shares neither with it."""
