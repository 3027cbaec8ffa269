"""The float64 reference, and the tolerances within which a result must match it."""
