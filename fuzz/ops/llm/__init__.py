"""The records of the ops that language models are built from."""
