"""Stores who may do what, and the audit record of who did."""
