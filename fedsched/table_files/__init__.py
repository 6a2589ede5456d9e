"""Turns the files that people save into stored tables, and back. Knows no database and no HTTP."""
