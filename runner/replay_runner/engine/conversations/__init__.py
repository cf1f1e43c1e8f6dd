"""Connects the protocols that are read from a socket to a run: their calls become its exchanges."""
