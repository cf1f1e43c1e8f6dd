"""What an agent did: its calls, and whether each may have changed something."""
