"""Real calls in a replay: which may leave, with which key, and at what cost."""
