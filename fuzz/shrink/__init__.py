"""Turns a failing case into a witness: the smallest case, and what it needs to fail."""
