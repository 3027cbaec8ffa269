"""References for FBGEMM's ops."""
