"""One run of an agent, recorded or replayed."""
