"""`replay debug` and `replay shell`: replays that stop at a step, and leave no trace."""
