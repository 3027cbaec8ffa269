"""Writes a finding as a program that needs no opwitness."""
