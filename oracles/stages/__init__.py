"""The steps that take a batch of cases through the executors and the checks, in order."""
