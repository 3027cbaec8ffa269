"""Reaches a device through torch. This runs inside a device's worker."""
