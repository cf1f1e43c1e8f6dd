"""Benchmarks. Each module has a main() that prints its figures, and `bench/run` runs them."""
