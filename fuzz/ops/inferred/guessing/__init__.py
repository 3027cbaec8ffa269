"""Finds out, from an op's schema and its answers, which calls it could mean."""
