"""Searches by replaying: for the commit that broke a trace, and for the least trace that fails."""
