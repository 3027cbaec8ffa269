"""Runs a campaign or a gate: the scheduler, the search loop and the jobs."""
