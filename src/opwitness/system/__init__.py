"""Files and processes: the little that every layer needs from the operating system."""
