"""`replay accept`, `retire` and `save`: which traces are baselines, and their files in git."""
