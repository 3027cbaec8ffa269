"""Records for the ops and kernels that users declare."""
