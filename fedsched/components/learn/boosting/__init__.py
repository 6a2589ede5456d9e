"""Gradient-boosted trees on columns that stay with their parties."""
