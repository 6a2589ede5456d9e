"""Prints results and progress, for people or as JSON."""
