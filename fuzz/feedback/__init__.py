"""Steers a search towards new code, new pairs of features and new outcomes."""
