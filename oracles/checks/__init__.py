"""The checks. Each asks one question of an observation."""
