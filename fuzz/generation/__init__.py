"""Draws cases from an op's generator."""
