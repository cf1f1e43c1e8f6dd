"""`replay-run --watch`"""
