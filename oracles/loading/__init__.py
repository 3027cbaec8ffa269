"""Loads a user's code, and keeps its side effects away from the run and the reference."""
