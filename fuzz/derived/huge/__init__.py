"""Huge calls: a small call, rerun with its inputs grown past 2^31 elements."""
