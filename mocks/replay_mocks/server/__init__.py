"""Serves what was recorded of one server to any client, with no runner and no sandbox."""
