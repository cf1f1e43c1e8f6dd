"""Keeps credentials out of everything that is stored."""
