"""Finds and describes the components that are installed."""
