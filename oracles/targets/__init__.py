"""The systems that can be put under test, and their executors."""
