"""Stores runs and their history."""
