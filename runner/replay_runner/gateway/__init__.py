"""`replay gateway`: records agents that run outside the sandbox."""
