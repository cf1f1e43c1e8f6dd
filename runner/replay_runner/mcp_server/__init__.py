"""`replay mcp`: the store and offline replays, as tools for a coding assistant."""
