"""Whole ExecuTorch programs, with or without a delegate."""
