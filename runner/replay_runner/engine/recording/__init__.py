"""How a recording answers its agent: from the real world."""
