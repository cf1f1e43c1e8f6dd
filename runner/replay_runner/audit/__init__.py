"""Traces as evidence: signatures, erasure and retention."""
