"""Writes a first replay.toml and Dockerfile for a project."""
