"""Turns failures into findings: confirms, shrinks, describes and deduplicates them."""
