"""The C interface, the bundled kernels, their sanitized build and the worker that calls them."""
