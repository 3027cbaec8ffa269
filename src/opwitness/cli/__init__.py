"""Commands. They import torch only once they run, so that `--help` is quick."""
