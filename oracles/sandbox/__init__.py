"""Child processes that run calls, and the fork servers that start them."""
