"""Plants small mistakes in C kernels, to measure how many a corpus or a search would catch."""
