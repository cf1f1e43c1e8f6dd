"""What every other package may use: errors, limits, settings, and messages between processes."""
