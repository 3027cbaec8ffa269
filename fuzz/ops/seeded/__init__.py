"""Records for the ATen ops that have no hand-written one, made from real calls to them."""
