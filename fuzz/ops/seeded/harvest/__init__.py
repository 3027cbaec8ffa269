"""Collects seed calls from the installed torch. It runs once, in a process of its own."""
