"""The trace format and the store that holds traces."""
