"""The jobs that are built on recordings and replays. None imports another."""
