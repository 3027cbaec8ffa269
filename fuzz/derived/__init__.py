"""Derived calls."""
