"""What a client sends in a protocol other than HTTP, kept so that a replay can be compared with it."""
