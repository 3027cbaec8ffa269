"""The formats in which a run or a gate is reported."""
