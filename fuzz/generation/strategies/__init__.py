"""Reusable parts from which the generators of ops are built."""
