"""Errors, provenance, the rewriter and the weight store."""
