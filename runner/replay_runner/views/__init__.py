"""Traces and reports, rendered as JSON and as text."""
