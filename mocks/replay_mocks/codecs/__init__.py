"""Wire formats, as pure functions of bytes."""
