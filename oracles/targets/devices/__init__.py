"""Runs a target's kernel path on a device, in a worker that is no fork of the run."""
