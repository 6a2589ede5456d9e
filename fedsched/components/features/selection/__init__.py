"""Choosing which features to keep."""
