"""Checks the machine, and proves the confinement."""
