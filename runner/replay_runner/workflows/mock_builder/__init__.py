"""Makes mocks that stand alone out of traces."""
