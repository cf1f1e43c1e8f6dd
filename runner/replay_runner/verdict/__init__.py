"""The verdict: a pure function of two traces."""
