"""Runs this party's tasks."""
