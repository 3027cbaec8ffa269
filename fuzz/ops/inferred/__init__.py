"""Ops that have no record, and calls that users bring: examples, and exported models."""
