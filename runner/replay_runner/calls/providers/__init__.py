"""Decodes model API traffic into one shape."""
