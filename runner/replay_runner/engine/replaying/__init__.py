"""How a replay answers its agent: from a trace."""
