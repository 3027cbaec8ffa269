"""Plans the outputs that a caller allocates for a kernel."""
