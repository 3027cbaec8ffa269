"""Records of FBGEMM's ops, and of torch's ops on the same formats."""
