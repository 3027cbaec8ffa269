"""Runs one case on every path, and judges what came back."""
