"""Finds the simplest case for which a predicate holds. Nothing here runs a case."""
