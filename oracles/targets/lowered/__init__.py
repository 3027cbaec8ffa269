"""Targets that lower an op through a compiler or a delegate before they run it."""
