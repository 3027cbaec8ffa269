"""Reads and edits a corpus, and matches failures against the defects that it records."""
