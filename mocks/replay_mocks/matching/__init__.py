"""Decides which recorded exchange answers a request, and how the two differ."""
