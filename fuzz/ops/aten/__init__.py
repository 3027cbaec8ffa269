"""Records of ATen ops."""
