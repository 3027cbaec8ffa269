"""Makes cases, searches them for defects, and shrinks what it finds."""
