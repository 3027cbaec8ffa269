"""Plants known defects in copies of the bundled kernels, and has the ordinary search find them."""
