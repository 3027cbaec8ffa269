"""Findings in; text, Markdown, JUnit and repros out. Nothing here runs a case."""
